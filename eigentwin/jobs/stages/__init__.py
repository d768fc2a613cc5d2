"""The stages of the pipeline, and the data that they pass on."""
