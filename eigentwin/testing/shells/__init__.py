"""Verification problems for the shell solver, shared by the tests and the benchmarks."""
