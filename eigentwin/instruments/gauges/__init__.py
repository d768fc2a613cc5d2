"""Strain gauges and rosettes on a stress field. See docs/fusion.md."""
