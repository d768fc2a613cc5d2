"""A simulator that is the user's own Python function."""
