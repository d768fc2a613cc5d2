"""The study: its definition, its file and its bundle of input files."""
