"""Inference with an explicit likelihood: a surrogate of the simulator, the stated noise and a model error."""
