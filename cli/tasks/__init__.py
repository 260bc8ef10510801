"""Sends tasks and follows them."""
