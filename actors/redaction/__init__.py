"""Masks secrets in all text that leaves an actor: for a model, the task store, a log, a webhook or another agent."""
