"""Finds which files a shell command is known to write, from its text alone."""
