"""Labels with calibrated probabilities from any readings. See docs/classification.md."""
