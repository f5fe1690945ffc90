"""The switches, and the cables between them."""
