"""Moves goldens: promote, roll back, retire, rename, export and import."""
