"""Runs bisections, and tells their answers."""
