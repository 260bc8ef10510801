"""Finds the result of a check without a task's changes: from the cache, or by a control run in a copy."""
