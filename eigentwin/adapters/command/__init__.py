"""A simulator that is any program: input templates, steps to run, and a parser for the results."""
