"""The registered agents and the config file."""
