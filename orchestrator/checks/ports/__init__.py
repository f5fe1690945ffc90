"""What can be read from one port, without sending anything."""
