"""Which pairs of ports are tested together, and the retests that follow a failure."""
