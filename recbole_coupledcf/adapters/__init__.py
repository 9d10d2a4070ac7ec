"""Everything that adapts RecBole: its configuration, data set, loaders and models, and the patches it needs."""
