"""Time records and spectra."""
