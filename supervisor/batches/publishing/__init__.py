"""Pushes commits, opens pull requests and reads their CI results and reviews."""
