"""Click infrastructure."""
