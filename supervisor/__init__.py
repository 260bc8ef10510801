"""The host process: it registers agents, supervises their actors and routes calls to them."""
