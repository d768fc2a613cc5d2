"""Simulators that wrap users' models."""
