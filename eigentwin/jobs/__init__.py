"""The pipeline, retraining and job submission."""
