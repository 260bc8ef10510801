"""Configures the model provider, and adapts the requests to it and its responses."""
