def parse(directory):
    """Return the natural frequencies from the eigenvalue table in CalculiX's bracket.dat."""
    table = (directory / "bracket.dat").read_text().split("P A R T I C I P A T I O N")[0]
    rows = [line.split() for line in table.splitlines()]
    # A row holds the mode number, the eigenvalue, the frequency in rad/s and in Hz, and its imaginary part.
    return {"frequencies_hz": [float(row[3]) for row in rows if len(row) == 5 and row[0].isdigit()]}
