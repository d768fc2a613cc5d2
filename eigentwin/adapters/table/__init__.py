"""Data that exists already: a table of labelled spectra, or of simulations that were run elsewhere."""
