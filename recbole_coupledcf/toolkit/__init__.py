"""Every subclass and patch of RecBole."""
