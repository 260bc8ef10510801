"""Parses a shell command into the steps that it would take, without running it."""
