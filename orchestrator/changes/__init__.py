"""The few things that alter a node, each with its undo."""
