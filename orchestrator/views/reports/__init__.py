"""A run as a file to hand to someone else: a page, Markdown, CSV or JUnit."""
