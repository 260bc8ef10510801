"""Builds and redacts patches."""
