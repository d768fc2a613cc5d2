"""Stiffness and inertia of thin-walled beam sections."""
