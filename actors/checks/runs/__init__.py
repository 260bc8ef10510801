"""Prepares one run of a check, and turns its output into a check result."""
