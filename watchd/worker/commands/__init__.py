"""Variants that are programs: running them, and reading what they print and write."""
