"""Per tool: build the command, run it through a transport, parse the answer. Probes change nothing."""
