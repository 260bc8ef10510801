"""Fixtures and real parts that the tests and benchmarks share."""
