"""Builds A2A agent cards from the files of a workspace."""
