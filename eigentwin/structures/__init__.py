"""Simulators, each with its built-in studies."""
