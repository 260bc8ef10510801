"""One handler for each incoming operation."""
