"""Reads the state of the user's repository."""
