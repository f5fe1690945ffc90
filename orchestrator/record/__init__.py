"""What a run yields: results, findings, events and the run record."""
