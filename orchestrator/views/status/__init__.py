"""The status page of `railcheck serve`."""
