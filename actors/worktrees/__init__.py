"""Detached Git worktrees, where work stays until it is applied or discarded."""
