"""Generate cracked surfaces and simulated photographs of them."""
