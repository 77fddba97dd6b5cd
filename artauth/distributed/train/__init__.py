"""The Ray Train loop that all networks share."""
