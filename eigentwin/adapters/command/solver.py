"""Stands in for your solver, and needs only Python: python solver.py INPUT OUTPUT"""

import math
import sys
from pathlib import Path


def main(source: str, target: str) -> None:
    cards = [line.split("=") for line in Path(source).read_text().splitlines() if not line.startswith("**")]
    deck = {name.strip(): float(value) for name, value in cards}
    mass = deck["DENSITY"] * math.pi * deck["DIAMETER"] ** 2 / 4
    bending = deck["MODULUS"] * math.pi * deck["DIAMETER"] ** 4 / 64
    lines = []
    for mode in range(1, int(deck["MODES"]) + 1):
        wave = mode * math.pi / deck["LENGTH"]
        stiffness = deck["FORCE"] * wave**2 + bending * wave**4
        if stiffness <= 0:
            sys.exit("*ERROR: the rod buckles")
        lines.append(f"MODE {mode} {math.sqrt(stiffness / mass) / (2 * math.pi):.8e} HZ")
    Path(target).write_text("\n".join([*lines, "ANALYSIS COMPLETE\n"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
