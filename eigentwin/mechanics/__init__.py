"""Laminates, sections, beams, shells and their solvers."""
