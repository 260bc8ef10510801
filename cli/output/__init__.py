"""Formatting and terminal I/O."""
