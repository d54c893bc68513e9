"""Publishes, uploads and serves the static site."""
