"""Adapts the runtime's built-in tools: their definitions, permissions, events and results."""
