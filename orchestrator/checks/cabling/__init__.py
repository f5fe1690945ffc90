"""Whether each cable leads where it should."""
