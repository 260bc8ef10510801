"""The A2A endpoints."""
