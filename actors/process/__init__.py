"""Starts and stops an actor process."""
