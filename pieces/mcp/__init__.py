"""The tools of an MCP server as pieces."""
