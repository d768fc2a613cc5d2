"""Spectra: made from modes or taken from a table, and read from files on any frequency grid."""
