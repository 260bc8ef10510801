"""Judges access to a path, and finds the data that a write would destroy."""
