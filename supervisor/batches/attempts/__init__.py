"""Schedules and runs the attempts of a batch's entries."""
