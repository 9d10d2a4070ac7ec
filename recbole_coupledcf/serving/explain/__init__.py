"""What a saved model has learned about attributes, and why it gives one pair its score."""
