"""The MCP server: what an agent may ask of one fabric."""
