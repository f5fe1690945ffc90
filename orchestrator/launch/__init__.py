"""Sets up and starts a run. The command line, the dashboard, the MCP server and the Python function all use it."""
