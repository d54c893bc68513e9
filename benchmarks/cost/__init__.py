"""What a verdict costs, against the last release."""
