"""Compares two results of one check."""
