"""railcheck: acceptance tests for GPU fabrics."""
