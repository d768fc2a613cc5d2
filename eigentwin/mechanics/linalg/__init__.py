"""Vectorised dense kernels, sparse factorisation and eigensolvers."""
