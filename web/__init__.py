"""The HTTP API, the console and the MCP server."""
