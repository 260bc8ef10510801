"""Builds what a model is told, and starts and deletes its conversations."""
