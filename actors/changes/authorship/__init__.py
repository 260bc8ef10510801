"""Decides whether a task or someone else made a change."""
