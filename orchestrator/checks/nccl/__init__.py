"""Collectives, by node, unit and cluster."""
