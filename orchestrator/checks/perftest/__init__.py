"""The checks that measure with ib_write_bw and ib_write_lat."""
