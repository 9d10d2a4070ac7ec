"""Taking new events, users and items into a saved model."""
