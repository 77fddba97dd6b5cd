"""Train and cross-validate tile classifiers."""
