"""The command line: one module per command, which imports its pipeline only when it runs."""
