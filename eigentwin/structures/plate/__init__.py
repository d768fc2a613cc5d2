"""A hierarchical stiffened plate between two clamping blocks. See docs/plate.md."""
