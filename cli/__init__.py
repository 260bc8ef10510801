"""The `yakd` and `yakctl` programs: they parse arguments, call the host and print the result."""
