"""Universal files (UFF, UNV): geometry, modes and functions."""
