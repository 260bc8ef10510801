"""Finds and runs a project's own checks, and computes a verdict from their results before and after a task."""
