"""A project: its folder, its settings, and the secrets that they name."""
