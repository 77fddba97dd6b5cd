"""Identify an object by its craquelure: crack maps, fingerprints, verdicts and the registry."""
