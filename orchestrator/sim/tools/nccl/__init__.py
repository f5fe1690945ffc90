"""nccl-tests: `job` starts the ranks, `paths` connects them, `rates` says how fast they go, `table` prints it."""
