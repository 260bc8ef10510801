"""The on-disk contract between processes."""
