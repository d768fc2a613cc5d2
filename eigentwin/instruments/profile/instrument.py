"""Gauges on a column under a test load, and two sets of features made from them.

A deflection is the change from the unloaded column. Under a load P, an imperfection in the shape of a mode
that buckles at Pc deflects by P / (Pc − P) of its size (Southwell 1932), so each deflection implies one.
"""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from eigentwin.instruments.base import FileInstrument
from eigentwin.instruments.profile import files, waves
from eigentwin.instruments.profile.envelope import Envelope
from eigentwin.instruments.profile.options import ProfileOptions
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import FileFormat
from eigentwin.platform.instrument import Suspect
from eigentwin.platform.reading import Measurements, ReadOptions

Named = Mapping[str, np.ndarray]
LENGTH_MARGIN = 0.002
MARGIN = 0.02
"""On the trained range of the load and of the imperfections, which are interpolated between lengths."""
NOISE_MARGIN = 5.0
UNBOWED = 0.05
"""Towards a side that no trained column bows to, the deflection may be this fraction of the largest."""
ROUGHNESS = 0.3
"""Waves shorter than any that was trained may be this fraction of the largest trained wave."""


class ColumnGauges(FileInstrument):
    """What both sets of features share: the named arrays, their noise, the files and the trained range."""

    given = ("length_m", "load_n")
    signed = False
    """Whether the features tell one side's bow from the other's."""

    def __init__(self, settings: ProfileOptions, envelope: Envelope) -> None:
        self.settings = settings
        self.envelope = envelope
        profiles = envelope.extremes["flange_m"]
        self.points = profiles.shape[1]
        self.layout = {"length_m": (), "load_n": (), "flange_m": (self.points,), "midspan_m": ()}
        self.layout |= {"shortening_m": ()} if settings.shortening else {}
        half_waves = 1 + np.abs(waves.compute_cosine_amplitudes(profiles)[:, 1:]).argmax(axis=1)
        self.band = int(half_waves.max()) + 3
        self.half_wave = float(np.median(envelope.extremes["span_m"] / 2 / half_waves))

    def compute_gauge_arrays(self, responses: Named) -> dict[str, np.ndarray]:
        """Return the named arrays, without noise."""
        return {name: np.asarray(responses["span_m" if name == "length_m" else name]) for name in self.layout}

    def add_noise(self, arrays: Named, rng: np.random.Generator) -> dict[str, np.ndarray]:
        noise = {name: 0 if name in self.given else self.settings.noise for name in arrays}
        return {name: v + noise[name] * rng.standard_normal(v.shape) for name, v in arrays.items()}

    def sense(self, responses: Named) -> np.ndarray:
        return self.compute_features(self.compute_gauge_arrays(responses))

    def measure(self, responses: Named, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return self.add_noise(self.compute_gauge_arrays(responses), rng)

    def disturb(self, clean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.compute_features(self.add_noise(self.unpack(clean), rng))

    def deviation(self, clean: np.ndarray) -> np.ndarray:
        """Features are not linear in the noise, so this is its effect in a few fixed draws."""
        rng = np.random.default_rng(0)
        return np.sqrt(np.mean([(self.disturb(clean, rng) - clean) ** 2 for _ in range(8)], axis=0))

    def compute_features(self, arrays: Named) -> np.ndarray:
        """Return (rows, readings) from the named arrays, of which `unpack` is a right inverse."""
        raise NotImplementedError

    def pack(self, measured: Named) -> np.ndarray:
        arrays = super().unpack(super().pack(measured))
        self.require_trained(arrays, "Measurement {}")
        return self.compute_features(arrays)

    def compute_amplification(self, arrays: Named) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the test load over the service load, and the deflections per metre of bow and of wave."""
        service, *buckling = self.envelope.interpolate_loads(arrays["length_m"])
        bow, wave = (arrays["load_n"] / (load - arrays["load_n"]) for load in buckling)
        return arrays["load_n"] / service, bow, wave

    @cached_property
    def _limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The largest implied bow at each length, and the largest implied wave with each of three bows."""
        arrays = self.compute_gauge_arrays(self.envelope.extremes)
        _, per_bow, per_wave = self.compute_amplification(arrays)
        bows = arrays["midspan_m"] / per_bow
        sizes = waves.compute_wave_rms(arrays["flange_m"], self.band) / per_wave
        return np.abs(bows).reshape(-1, 3).max(axis=1), sizes.reshape(-1, 3).max(axis=0)

    def require_trained(self, arrays: Named, location: str) -> None:
        """Reject a column outside the trained range. `location` may hold {} for the measurement's number."""

        def require_within(
            what: str, values: np.ndarray, low: np.ndarray | float, high: np.ndarray | float
        ) -> None:
            scale, unit = (1e-3, "kN") if what == "load" else (1e3, "mm")
            if len(invalid_rows := np.flatnonzero((values < low) | (values > high))):
                row = invalid_rows[0]
                value, lower_bound, upper_bound = (
                    scale * np.broadcast_to(v, values.shape)[row] for v in (values, low, high)
                )
                raise InputError(
                    f"{location.replace('{}', str(row + 1))}: the {what} is {value:.4g} {unit}, outside the "
                    f"trained range of {lower_bound:.4g} to {upper_bound:.4g} {unit}. Check the units, or "
                    "train a study whose parameters cover this column."
                )

        envelope = self.envelope
        length = arrays["length_m"]
        require_within("length", length, *envelope.lengths[[0, -1]] * [1 - LENGTH_MARGIN, 1 + LENGTH_MARGIN])
        require_within(
            "load",
            arrays["load_n"],
            *np.outer(envelope.shares * [1 - MARGIN, 1 + MARGIN], envelope.interpolate_loads(length)[0]),
        )
        if "flange_m" not in arrays:
            return
        _, per_bow, per_wave = self.compute_amplification(arrays)
        noise = NOISE_MARGIN * self.settings.noise
        bow = (1 + MARGIN) * per_bow * np.interp(length, envelope.lengths, self._limits[0]) + noise
        sides = envelope.sides if self.signed else np.ones(2)
        reach = np.minimum(np.outer(np.maximum(sides, UNBOWED), bow) + noise, bow)
        require_within("mid-span deflection", arrays["midspan_m"], -reach[0], reach[1])
        side = np.nan_to_num(arrays["midspan_m"] / np.maximum(bow, 1e-12), nan=1.0)
        wave = (1 + MARGIN) * per_wave * np.interp(side, [-1, 0, 1], self._limits[1])
        size = waves.compute_wave_rms(arrays["flange_m"], self.band)
        require_within("flange's waviness (RMS)", size, 0.0, wave + noise / np.sqrt(self.points) + noise / 5)
        rough = np.linalg.norm(
            waves.compute_cosine_amplitudes(arrays["flange_m"])[:, self.band + 1 :], axis=1
        )
        require_within(
            "flange's roughness (RMS of its short waves)", rough, 0.0, ROUGHNESS * wave + noise / 2
        )
        if "shortening_m" in arrays:
            extremes = envelope.extremes
            softest = (extremes["shortening_m"] / extremes["load_n"] / extremes["span_m"]).max()
            upper_bound = (1 + MARGIN) * softest * arrays["load_n"] * length + noise
            require_within("shortening", arrays["shortening_m"], upper_bound / 2, upper_bound)

    def suspects(self) -> list[Suspect]:
        return []

    @property
    def file_format(self) -> FileFormat:
        return self.settings.file_format

    def parse_file(self, path: Path, options: ReadOptions) -> Measurements:
        options.reject_moments()
        scalars = {
            name: name in self.given or not options.partial
            for name, shape in self.layout.items()
            if not shape
        }
        values, halves, identifiers = files.read_test(path, scalars, options, self.points, self.half_wave)
        arrays = {name: np.array([value]) for name, value in values.items()}
        self.require_trained(arrays, str(path))
        profiles = halves()
        for profile in profiles:
            self.require_trained(arrays | {"flange_m": profile[None]}, str(path))
        # The model is symmetric about mid-span, so it stands for the wavier half twice.
        arrays["flange_m"] = profiles[[waves.compute_wave_rms(profiles, self.band).argmax()]]
        return Measurements({name: arrays[name] for name in self.layout}, identifiers)

    def write_file(self, measured: Named, path: Path) -> None:
        files.write_test(path, {name: values[-1] for name, values in measured.items()})

    def state(self) -> dict[str, np.ndarray]:
        return self.envelope.state()


class Fourier(ColumnGauges):
    """The named arrays as they are, but with the profile's leading component alone, and without signs.

    Two more readings follow: the roots of the wave and of the bow that these imply. Unlike the profile's
    phase, they mean the same at every length.
    """

    def __init__(self, settings: ProfileOptions, envelope: Envelope) -> None:
        super().__init__(settings, envelope)
        self.labels = [
            *self.given,
            *(f"flange_m_{k + 1}" for k in range(self.points)),
            *list(self.layout)[3:],
        ]
        self.labels += ["root of wave", "root of bow"]

    def compute_features(self, arrays: Named) -> np.ndarray:
        flange = waves.extract_leading_component(arrays["flange_m"])
        unsigned = {
            "flange_m": flange * np.copysign(1, flange[:, -1:]),
            "midspan_m": np.abs(arrays["midspan_m"]),
        }
        _, per_bow, per_wave = self.compute_amplification(arrays)
        roots = np.sqrt([flange.std(axis=1) / per_wave, unsigned["midspan_m"] / per_bow])
        return np.column_stack([*({**arrays, **unsigned}[name] for name in self.layout), *roots])

    def unpack(self, readings: np.ndarray) -> dict[str, np.ndarray]:
        return super().unpack(readings[..., :-2])


class Imperfections(ColumnGauges):
    """A few smooth, well-scaled features in place of the named arrays.

    A peak load falls with a fractional power of each imperfection, hence their square roots. The signed bow
    tells whether the flange tip that was read lies on the concave side, where the waves grow faster.
    """

    signed = True

    def __init__(self, settings: ProfileOptions, envelope: Envelope) -> None:
        super().__init__(settings, envelope)
        self.labels = ["log length", "load share", "bow", "root of wave", "root of bow", "log critical load"]
        self.labels += ["axial compliance"] if settings.shortening else []

    def compute_features(self, arrays: Named) -> np.ndarray:
        length = arrays["length_m"]
        load = arrays["load_n"]
        load_fraction, per_bow, per_wave = self.compute_amplification(arrays)
        bow = arrays["midspan_m"] / per_bow
        wave = waves.compute_wave_rms(arrays["flange_m"], self.band) / per_wave
        critical = self.envelope.interpolate_loads(length)[1:].min(axis=0)
        columns = [np.log(length), load_fraction, bow, np.sqrt(wave), np.sqrt(np.abs(bow)), np.log(critical)]
        return np.column_stack(
            columns + ([arrays["shortening_m"] / load / length] if self.settings.shortening else [])
        )

    def unpack(self, readings: np.ndarray) -> dict[str, np.ndarray]:
        """Return named arrays that have these features, with a pure wave for the profile."""
        log_length, load_fraction, bow, root, *rest = np.atleast_2d(readings).T
        length = np.exp(log_length)
        arrays = {"length_m": length, "load_n": load_fraction * self.envelope.interpolate_loads(length)[0]}
        _, per_bow, per_wave = self.compute_amplification(arrays)
        arrays["flange_m"] = waves.make_cosine_profile(root**2 * per_wave, self.band // 2, self.points)
        arrays["midspan_m"] = bow * per_bow
        if self.settings.shortening:
            arrays["shortening_m"] = rest[-1] * arrays["load_n"] * length
        return {
            name: values.reshape(readings.shape[:-1] + self.layout[name]) for name, values in arrays.items()
        }
