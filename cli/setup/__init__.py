"""The interactive choice of a default model."""
