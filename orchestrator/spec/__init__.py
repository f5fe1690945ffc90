"""Inventories, platforms and playbooks: their models, and how they are loaded."""
