"""The playbooks, platforms and example inventories that ship with railcheck."""
