"""The dashboard, for the person at the rack."""
