"""The MCP tools behind `/mcp` and `yakctl mcp`. The MCP SDK is slow to import, so both load them lazily."""
