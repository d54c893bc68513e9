"""A run from its request to its alert, and `compare`, which stores nothing."""
