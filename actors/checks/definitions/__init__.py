"""Reads the files that define checks: manifests, package scripts, recipes, shell scripts and test sources."""
