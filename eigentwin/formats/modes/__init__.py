"""Modal tests as tables."""
