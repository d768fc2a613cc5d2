"""The learning curve: how the error falls with the number of solves.

Refitting the flow at each size would double the cost of a fit, so both estimates use cheaper proxies.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from eigentwin.methods.updating.emulator import KrigingEmulator, Rows
from eigentwin.methods.updating.flows import FEW_TARGETS
from eigentwin.methods.updating.kriging import ErrorDistribution, MultiOutputKriging
from eigentwin.methods.updating.linear import LinearModel, ReadingNoise, Regression, select_inflation
from eigentwin.methods.updating.transforms import build_regressors
from eigentwin.platform.method import Section
from eigentwin.platform.parameters import ParameterSpace

MIN_WORTHWHILE_GAIN = 0.05
"""More solves are recommended if twice as many would narrow the intervals by this fraction."""
_POINT_COUNT = 30
_STEP = 1e-3
_TREE_ROWS = 100_000
_TREE_READINGS = 64
_MAX_VALUES = 50_000_000


@dataclass(frozen=True)
class LearningCurve:
    """`errors` (sizes, targets), in prior deviations, after these numbers of `rows`, then twice the last.

    With `emulated`, they are the deviations that a perfect network would reach.
    """

    rows: list[int]
    errors: list[list[float]]
    emulated: bool

    def compute_typical_errors(self, posterior_std: np.ndarray) -> np.ndarray:
        """Return the geometric mean error (sizes,), with any excess of the fitted `posterior_std`."""
        errors = np.array(self.errors)
        if self.emulated:
            errors = np.sqrt(errors**2 + np.maximum(posterior_std**2 - errors[-2] ** 2, 0))
        informed = (errors[-2] < 0.9) & (errors[-2] > 1e-12)  # the others would hide a gain
        return np.exp(np.log(errors[:, informed if informed.any() else slice(None)]).mean(axis=1))

    def compute_gain(self, posterior_std: np.ndarray) -> float:
        """Return the fraction by which twice the solves would narrow the intervals."""
        *_, last, forecast = self.compute_typical_errors(posterior_std)
        return max(0.0, float(1 - forecast / last))

    def build_section(self, posterior_std: np.ndarray) -> Section:
        gain = self.compute_gain(posterior_std)
        errors = self.compute_typical_errors(posterior_std)
        rows = [*self.rows, 2 * self.rows[-1]]
        verdict = "would pay" if gain >= MIN_WORTHWHILE_GAIN else "would not pay"
        amount = f"about {100 * gain:.0f} %" if gain >= 0.01 else "less than 1 %"
        source = (
            "The network learnt from an emulator of the simulator, whose error on solves that it had not "
            "seen counts as noise. The curve is the posterior's deviation under that error."
            if self.emulated
            else "The curve is the error on the validation rows of a quick stand-in for the network, so "
            "read its slope and not its height."
        )
        if self.emulated and errors[-2] > 1.5 * self.compute_typical_errors(0 * posterior_std)[-2]:
            source += (
                " The intervals are wider than the linearised emulator's. Unless the posterior is far from "
                "normal, more epochs or a larger network would narrow them."
            )
        figure = Figure(figsize=(7, 3), layout="constrained")
        axes = figure.subplots()
        axes.plot(rows[:-1], errors[:-1], "o-", color="C0", label="estimated")
        axes.plot(rows[-2:], errors[-2:], "o--", color="C0", mfc="w", zorder=1, label="forecast")
        axes.set(xscale="log", xlabel="solves learnt from", ylabel="error, in prior deviations")
        axes.set_ylim(0, 1.15 * errors.max())
        axes.set_xticks(rows, [f"{count:,}" for count in rows])
        axes.minorticks_off()
        axes.legend(frameon=False, loc="lower left")
        return Section(
            "Would more solves pay?",
            f"More solves {verdict}: twice as many would narrow the intervals by {amount}. {source}",
            figures={"The typical error of the targets that the measurement informs": figure},
        )


def estimate_emulated_curve(emulator: KrigingEmulator) -> LearningCurve:
    """The emulator's error is taken to fall once more as it did in the last doubling."""
    kriging = emulator.kriging
    size = emulator.reading_count
    count = len(emulator.space.names)
    rows = _list_row_counts(len(kriging.process.inputs), 2 * count + 10)
    fits = (
        MultiOutputKriging.fit(kriging.process.inputs[:n], emulator.values[:n], kriging.process.length_scales)
        for n in rows
    )
    covariances = [ErrorDistribution(fit.loo_residuals, emulator.floor).covariance for fit in fits]
    decay = np.minimum(np.sqrt(np.diag(covariances[-1]) / np.diag(covariances[-2])), 1)
    covariances.append(covariances[-1] * np.outer(decay, decay))
    points = kriging.process.inputs[:_POINT_COUNT]
    slopes = np.stack([kriging(points + _STEP * step) - kriging(points) for step in np.eye(count)], 1) / _STEP
    names = emulator.targets.space.names
    selection = np.eye(count)[:, [emulator.space.names.index(n) for n in names if n in emulator.space.names]]
    targets = np.concatenate([np.tile(selection, (len(points), 1, 1)), slopes[..., size:]], axis=2)
    errors = []
    for covariance in covariances:
        noise = covariance[:size, :size] + np.diag(emulator.noise.variance)
        white = np.linalg.solve(np.linalg.cholesky(noise), slopes[..., :size].swapaxes(1, 2))
        solution = np.linalg.solve(np.eye(count) + white.swapaxes(1, 2) @ white, targets)
        variance = (targets * solution).sum(axis=1) + np.append(0 * selection[0], np.diag(covariance)[size:])
        errors.append(np.sqrt(np.median(np.maximum(variance, 1e-30), axis=0)))
    columns = np.argsort(np.argsort(np.isin(range(len(names)), emulator.derived), kind="stable"))
    return LearningCurve(rows, np.array(errors)[:, columns].tolist(), emulated=True)


@dataclass(frozen=True)
class ProxyEstimator:
    """The linear model's posterior mean, which trees correct in a small problem."""

    space: ParameterSpace
    noise: ReadingNoise
    disturb: Callable[[np.ndarray], np.ndarray]

    def estimate_curve(
        self, solved: Rows, held_out: Rows, model: LinearModel, rng: np.random.Generator
    ) -> LearningCurve:
        """`model` is fitted to all rows. The forecast assumes that the squared error falls as 1 / rows."""
        (t, clean) = solved
        tests = (build_regressors(self.space, held_out[0]), self.disturb(held_out[1]))
        order = rng.permutation(len(t))[: _MAX_VALUES // clean.shape[1]]
        is_small = t.shape[1] <= FEW_TARGETS and clean.shape[1] <= _TREE_READINGS and len(t) <= _TREE_ROWS
        rows = _list_row_counts(len(order), 20)
        errors = []
        for count in rows:
            fit = model
            if is_small or count < len(t):
                subset = build_regressors(self.space, t[order[:count]]), clean[order[:count]]
                fit = Regression(*subset, self.noise).fit()
                fit = fit.inflate_covariance(*select_inflation(fit, *tests))
            estimate = self._estimate(fit, tests[1], subset if is_small else None)
            errors.append(np.sqrt(np.mean((estimate - tests[0]) ** 2, axis=0)) + 1e-15)
        start = max(0, len(rows) - 3)  # the last doubling alone is mostly chance
        last = errors[-1] ** 2
        before = errors[start] ** 2
        forecast = np.sqrt(np.clip(last - (before - last) / (2 * rows[-1] / rows[start] - 2), last / 2, last))
        return LearningCurve(rows, np.array([*errors, forecast]).tolist(), emulated=False)

    def _estimate(self, model: LinearModel, readings: np.ndarray, solved: Rows | None) -> np.ndarray:
        weighted = np.linalg.solve(model.covariance, model.slope.T)
        gain = weighted @ np.linalg.inv(np.eye(len(model.slope)) + model.slope @ weighted)
        estimate = (new := model.centre(readings)) @ gain
        if solved:
            from sklearn.ensemble import ExtraTreesRegressor

            train_features = model.centre(self.disturb(solved[1]))
            trees = ExtraTreesRegressor(20, min_samples_leaf=5, max_features=0.5, random_state=0)
            trees.fit(
                np.hstack([train_features, train_features @ gain]),
                (solved[0] - train_features @ gain).squeeze(),
            )
            estimate += trees.predict(np.hstack([new, estimate])).reshape(estimate.shape)
        return estimate


def _list_row_counts(rows: int, min_count: int) -> list[int]:
    return [rows // divisor for divisor in (8, 4, 2, 1) if divisor <= 2 or rows // divisor >= min_count]
