"""Slash commands, which every A2A client can send."""
