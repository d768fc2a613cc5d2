"""Comparing a challenger with the champion on the same cases, which neither has learnt from."""
