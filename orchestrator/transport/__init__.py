"""Runs requests on a node and returns their output. Knows no tool."""
