"""Data that several processes show or store."""
