"""A Metropolis reference for the measured four-storey frame. It shares no code with the product."""

from pathlib import Path

import numpy as np

STUDY = Path(__file__).parents[2] / "examples" / "four-storey" / "four-storey.yaml"
MEASURED = Path("measured", "updating", "four_storey", "modes.csv")
NORMAL_ERRORS = {"method.model_error": 0, "measurement.noise": {"frequency": "2%", "shape": "5%"}}
"""The chain knows no model error, so it is compared with this variant of the study."""
RATE = 10 * 9.80665 / 0.0254 / 12.06
"""The nominal stiffness over the mass, in 1/s²."""
DRIFT = np.eye(4) - np.eye(4, k=-1)


def log_likelihood(factors, table, noise):
    """`table` holds a frequency and a shape for each of the lowest modes."""
    values, vectors = np.linalg.eigh(RATE * DRIFT.T @ (factors[..., None] * DRIFT))
    hz = np.sqrt(values[:, : len(table)]) / (2 * np.pi)
    shapes = vectors.swapaxes(1, 2)[:, : len(table)]
    total = -0.5 * ((table[:, 0] / hz - 1) / noise.frequency) ** 2 - np.log(hz)
    # The density of a normal vector's axis: its length r is integrated out, with the weight r³.
    shapes = shapes / (noise.shape * np.abs(shapes).max(axis=2, keepdims=True))
    projection = np.abs(np.vecdot(shapes, table[:, 1:] / np.linalg.norm(table[:, 1:], axis=1, keepdims=True)))
    return (
        total - 0.5 * (np.vecdot(shapes, shapes) - projection**2) + np.log(projection**3 + 3 * projection)
    ).sum(axis=1)


def run_metropolis(table, noise, steps=1500, walkers=100):
    """Random-walk Metropolis on the logarithms, (draws, 4). The first third is dropped."""
    rng = np.random.default_rng(0)
    draws = []
    state = rng.uniform(-0.3, 0.3, (walkers, 4))
    log_density = log_likelihood(np.exp(state), table, noise)
    for _ in range(steps):
        proposal = state + 0.05 * rng.standard_normal(state.shape)
        proposal_log_density = np.where(
            (np.abs(proposal) < np.log(2)).all(axis=1),
            log_likelihood(np.exp(proposal), table, noise),
            -np.inf,
        )
        is_accepted = np.log(rng.random(walkers)) < proposal_log_density - log_density
        state = np.where(is_accepted[:, None], proposal, state)
        log_density = np.where(is_accepted, proposal_log_density, log_density)
        draws.append(state)
    return np.exp(np.concatenate(draws[steps // 3 :]))


def select_lowest_modes(table, count):
    """The first modes as a measurement, with NaN for the others."""
    truncated_table = np.where(np.arange(4)[:, None] < count, table, np.nan)
    return {"sway_hz": truncated_table[:, 0], "sway_shapes": truncated_table[:, 1:]}


def compare_with_metropolis(model, table, count):
    """The offsets of the means in deviations, and the ratios of the 90 % intervals' widths."""
    model_draws = model.sample(select_lowest_modes(table, count), 20_000)[0]
    exact = run_metropolis(table[:count], model.study.settings.measurement.noise)
    widths = [np.ptp(np.quantile(draws, [0.05, 0.95], axis=0), axis=0) for draws in (model_draws, exact)]
    return (model_draws.mean(axis=0) - exact.mean(axis=0)) / exact.std(axis=0), widths[0] / widths[1]


def predict_held_out_modes(model, table):
    """For each reading of modes 3 and 4, its prediction from modes 1 and 2, and what was measured."""
    (result,) = model.predict(select_lowest_modes(table, 2), resimulate=True)["results"]
    truth = dict(
        zip(model.study.instrument.labels, model.readings(select_lowest_modes(table, 4))[0], strict=True)
    )
    return {
        label: (summary, truth[label])
        for label, summary in result["readings"].items()
        if summary["measured"] is None
    }
