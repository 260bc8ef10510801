"""Finds the checks of a project from its files."""
