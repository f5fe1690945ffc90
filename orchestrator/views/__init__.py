"""Ways of showing a run. None of them judges anything."""
