"""Drops old trials, logs and caches."""
