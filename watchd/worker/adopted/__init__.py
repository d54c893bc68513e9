"""Runs the benchmarks that a repository already has, and makes a cell of each call that they time."""
