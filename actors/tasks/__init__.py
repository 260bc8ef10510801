"""The state and storage of tasks. Nothing here runs a task."""
