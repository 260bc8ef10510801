"""Keeps model requests within the context size: learns the size, compacts history and saves large text as files."""
