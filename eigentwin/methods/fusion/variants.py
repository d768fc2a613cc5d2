"""The fitted variants of a study: each preset at each number of training points."""

from typing import NamedTuple

from eigentwin.methods.fusion.options import FusionOptions

_WITHOUT_POINTS = ("default", "gauges", "simulation")


class Variant(NamedTuple):
    """A preset, and the number of simulated points that it is trained on: 0 where that does not apply."""

    preset: str
    point_count: int = 0

    @property
    def stored_key(self) -> str:
        return f"{self.preset}-{self.point_count}"


DEFAULT_VARIANT = Variant("default")


def list_variants(options: FusionOptions) -> list[Variant]:
    """Return every variant that is scored, starting with the one that predicts."""
    point_counts = list(dict.fromkeys(options.points if options.measured else options.points[:1]))
    return [
        Variant(preset, point_count)
        for preset in options.presets
        for point_count in ([0] if preset in _WITHOUT_POINTS else point_counts)
    ]
