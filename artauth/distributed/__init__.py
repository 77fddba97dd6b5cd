"""Ray start-up, and resumable work that runs on Ray Data or in process."""
