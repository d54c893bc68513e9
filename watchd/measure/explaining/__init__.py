"""Looks for where each finding comes from, once a study's verdicts stand."""
