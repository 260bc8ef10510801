"""The private protocols between processes."""
