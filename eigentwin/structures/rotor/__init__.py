"""A composite disc, indented and then spun, and its modes after each speed. See docs/rotor.md."""
