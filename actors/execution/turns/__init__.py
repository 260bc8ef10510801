"""Handles one running turn: its tool calls, its waits and its time limit."""
