"""Supervises the actor processes."""
