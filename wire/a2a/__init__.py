"""The public A2A protocol."""
