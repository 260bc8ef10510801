"""Operating system and Git helpers."""
