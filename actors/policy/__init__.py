"""Decides which tool calls run, need approval or are refused."""
