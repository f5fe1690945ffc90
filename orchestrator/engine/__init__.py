"""Plans, schedules and runs the steps of a playbook, and emits events."""
