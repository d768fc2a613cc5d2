from pathlib import Path


def parse(directory: Path) -> dict[str, list[float]]:
    """Read one solve's files as named numbers or arrays. Raise an exception where they show a failure."""
    lines = (directory / "rod.out").read_text().splitlines()
    return {"frequencies_hz": [float(line.split()[2]) for line in lines if line.startswith("MODE")]}
