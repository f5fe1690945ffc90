"""A node's GPUs: where they sit, and how fast they copy."""
