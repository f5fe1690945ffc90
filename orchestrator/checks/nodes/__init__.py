"""Whether a node can be reached, and is fit to be tested."""
