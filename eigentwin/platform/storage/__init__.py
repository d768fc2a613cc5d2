"""Workspaces, data sets and logs on local or object storage."""
