"""Decides what the runtime's sandbox lets a command read and write."""
