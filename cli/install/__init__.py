"""Installs and uninstalls the yakd integration of coding agents and editors."""
