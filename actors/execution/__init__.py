"""Runs tasks: their turns, approvals, checks and reports."""
