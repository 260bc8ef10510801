"""Addresses, authenticates to and queries a model provider, for the CLI, the host and the actors."""
