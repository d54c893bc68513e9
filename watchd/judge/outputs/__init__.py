"""Verdicts on bits, and how two outputs or inputs differ."""
