"""A drawing of the plate."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from eigentwin.structures.plate.geometry import CROSSWISE, LENGTHWISE, PlateGeometry


def plot_plate(geometry: PlateGeometry) -> Figure:
    """Plot the plan, with the band in which each grip lies, above the cross-section. Lengths are in mm."""
    plate = geometry.plate
    width = 1e3 * plate.width_m
    skin_thickness = 1e3 * plate.skin_thickness_m
    blade_thickness = 1e3 * plate.lengthwise.thickness_m
    figure = Figure(figsize=(7.5, 6), layout="constrained")
    plan, section = figure.subplots(2, height_ratios=[5, 1])
    plan.add_patch(Rectangle((0, 0), 1e3 * plate.length_m, width, color="0.93"))
    section.add_patch(Rectangle((0, -skin_thickness), width, skin_thickness, color="0.3", linewidth=0))
    for block in geometry.blocks:
        plan.add_patch(Rectangle((1e3 * block.x[0], 0), 1e3 * np.ptp(block.x), width, color="0.7"))
        plan.vlines(1e3 * np.array(block.grip), 0, width, "k", "dotted", linewidth=0.8)
        plan.text(1e3 * np.mean(block.grip), width / 2, "grip", ha="center", va="center", rotation=90)
    max_height = 1e3 * max([*plate.lengthwise.heights, *plate.crosswise.heights], default=1.0)
    for kind, patch in zip(geometry.kinds, geometry.patches, strict=True):
        x, y, height = 1e3 * patch[[0, -1], -1].T
        if kind in (LENGTHWISE, CROSSWISE):
            plan.plot(x, y, color="0.3", linewidth=2 * (height[0] / max_height) ** 2)
        if kind == LENGTHWISE:
            corner = (y[0] - blade_thickness / 2, 0)
            section.add_patch(Rectangle(corner, blade_thickness, height[0], color="0.3", linewidth=0))
    plan.set(xlabel="x, mm (along the load)", ylabel="y, mm", aspect="equal")
    section.set(xlabel="y, mm", ylabel="z, mm")
    for axes in (plan, section):
        axes.autoscale()
        axes.spines[["top", "right"]].set_visible(False)
    return figure
