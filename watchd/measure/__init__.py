"""Checks and times cells in worker processes. A workload goes in, and study reports come out."""
