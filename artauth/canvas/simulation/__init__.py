"""Simulated photographs of paintings, for training, tests and benchmarks."""
