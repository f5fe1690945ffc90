"""One file per check: measure through probes, then judge without I/O."""
