"""Stress and strain fields from finite-element programs. See docs/strain-and-fields.md."""
