"""Resolves scripts, task runners and containers to the commands that they run."""
