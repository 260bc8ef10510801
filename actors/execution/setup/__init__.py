"""Prepares a task's working directory: its branch, worktree, dependencies and library versions."""
