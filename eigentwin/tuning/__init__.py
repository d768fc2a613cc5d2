"""Ray Train around the training loop, and Ray Tune with Optuna."""
