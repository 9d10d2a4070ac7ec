"""A saved model at work. It never reads the data files, and our five models run without RecBole."""
