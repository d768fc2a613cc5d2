"""The training loop and the statistical tools that all methods share."""
