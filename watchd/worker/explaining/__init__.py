"""Profiles a cell, and follows its values from operator to operator. None of this runs while anything is timed."""
