"""Benchmarks of yakd beside its peers: `uv run python -m bench [NAME...]`."""
