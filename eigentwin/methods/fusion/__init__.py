"""Data fusion: a full stress field from simulations and a few strain gauges. See docs/fusion.md."""
