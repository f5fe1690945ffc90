"""Tool output to typed values. One module per tool; no I/O."""
