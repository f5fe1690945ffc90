"""Results to findings: one cause, one finding. Pure."""
