"""Keeps one cell from spoiling another: global settings, generators, compile limits and threads."""
