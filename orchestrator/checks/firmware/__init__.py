"""Firmware, driver and library versions."""
