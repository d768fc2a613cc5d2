"""Predictions from a stored model: in process and over HTTP."""
