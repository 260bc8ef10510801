"""Runs a task's checks, and turns their results into its verdict and receipt."""
