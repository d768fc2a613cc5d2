"""The `blade` posterior's widths beside a long Markov chain on the exact likelihood, and beside --refine.

    python benchmarks/blade_chain.py [--cases N] [--steps N]

The chain is Liu's surrogate transition method: a stretch of random-walk Metropolis on a linearised
likelihood proposes each step, and the finite-element likelihood accepts or rejects it, so its target is
exact. A shear, at the cost of a second solve, keeps the proposals on that likelihood's curved ridge. The
network supplies only the first place to linearise.
"""

import argparse
from functools import partial

import numpy as np
from fitted import ensure_model, measure_cpu_s, print_score, simulate_test_cases
from numba import njit

import eigentwin
from eigentwin.methods.updating.refine import refine
from eigentwin.platform.method import Request, Services
from eigentwin.platform.parameters import EDGE

CHAINS = 16
SHEARS = 12
LINEARISATIONS = 3


@njit(fastmath=True)
def log_prior(t, bounded, scaled, scale, spread_line):
    spread = spread_line[0] + spread_line[1] * t[scale]
    squares = 0.0
    unweighted_squares = 0.0
    outside = 0
    for i in range(len(t)):
        outside += bounded[i] & (abs(t[i]) > EDGE)
        squares += scaled[i] * t[i] ** 2
        unweighted_squares += (1 - scaled[i]) * (1 - bounded[i]) * t[i] ** 2
    return (
        -1e300
        if outside
        else -0.5 * (squares / spread**2 + unweighted_squares) - scaled.sum() * np.log(spread)
    )


@njit(fastmath=True)
def run_surrogate_moves(t, moves, seed, surrogate, directions, prior):
    """Reversible under the prior times exp(-t'Ht/2 + h't). `curved` is H times each direction."""
    np.random.seed(seed)  # noqa: NPY002
    (hessian, pull) = surrogate
    (steps, curved, curvature) = directions
    gradient, t, current = pull - hessian @ t, t.copy(), log_prior(t, *prior)
    trial = t.copy()
    for _ in range(moves):
        k, size = np.random.randint(len(steps)), 1.2 * np.random.randn()  # noqa: NPY002
        slope = 0.0
        for i in range(len(t)):
            trial[i] = t[i] + size * steps[k, i]
            slope += gradient[i] * steps[k, i]
        proposed = log_prior(trial, *prior)
        if np.log(np.random.rand()) < proposed - current + size * slope - size**2 * curvature[k] / 2:  # noqa: NPY002
            t, trial, current = trial, t, proposed
            for i in range(len(t)):
                gradient[i] -= size * curved[k, i]
    return t


class LinearisedSurrogate:
    """The likelihood linearised over the draws `around`, and a shear that bends it along the exact one."""

    def __init__(self, study, measured, around, rng):
        self.study = study
        self.measured = measured
        space = study.space
        misfit = self.misfit(around)
        size = np.vecdot(misfit, misfit)
        is_inlier = size < np.quantile(
            size, 0.9
        )  # a few draws on another branch of the modes would bend the fit
        self.centre = around[is_inlier].mean(axis=0)
        inputs = np.column_stack([np.ones(len(around)), around])[is_inlier]
        fit = np.linalg.lstsq(inputs, misfit[is_inlier])[0]
        self.offset = fit[0]
        self.slope = fit[1:]
        self.hessian, self.pull = self.slope @ self.slope.T, -self.slope @ self.offset
        precision = self.hessian + np.diag(space.compute_conditional_std(around).mean(axis=0) ** -2)

        # The unbounded parameters make up for the largest parts of what is not linear.
        self.curved = np.linalg.svd(misfit[is_inlier] - inputs @ fit, full_matrices=False)[2][:SHEARS].T
        free = ~space.bounded
        self.shear = np.zeros((len(precision), SHEARS))
        self.shear[free] = np.linalg.solve(precision[np.ix_(free, free)], self.slope[free] @ self.curved)
        weighted = precision @ self.shear
        self.along = weighted @ np.linalg.solve(self.shear.T @ weighted, self.shear.T)

        covariance = np.linalg.inv(precision)
        scale = space.scaled_by.max()
        along_scale = np.eye(len(precision))[scale]
        moves = []
        for order in (rng.permutation(len(precision)) for _ in range(4)):
            moves.append(np.linalg.cholesky(covariance[np.ix_(order, order)])[np.argsort(order)].T)
        moves = np.vstack([*moves, np.tile(0.3 * along_scale, (40, 1))])
        self.directions = moves, moves @ self.hessian, np.vecdot(moves @ self.hessian, moves)
        ends = space.compute_conditional_std(np.outer([0, 1], along_scale))[:, space.scaled_by.argmax()]
        scaled = (space.scaled_by >= 0).astype(float)
        self.prior = space.bounded.astype(int), scaled, scale, np.array([ends[0], ends[1] - ends[0]])

    def predict_readings(self, t):
        return self.study.instrument.sense(self.study.solve(self.study.space.restore(t)))

    def misfit(self, t):
        misfit = self.study.instrument.misfit(self.measured, self.predict_readings(t))
        return misfit / self.study.instrument.deviation(self.measured - misfit)

    def run_moves(self, s, lengths, rng):
        chain_arguments = zip(s, lengths, rng.integers(2**31, size=len(s)), strict=True)
        return np.array(
            [
                run_surrogate_moves(*a, (self.hessian, self.pull), self.directions, self.prior)
                for a in chain_arguments
            ]
        )

    def weigh(self, s):
        """The sheared points, and log(exact posterior there / surrogate at `s`).

        The shift lies along the shear's directions and depends only on the others, so it keeps volumes.
        """
        foot = s - (s - self.centre) @ self.along
        density = self.study.space.log_density
        t = s - (self.misfit(foot) - self.offset - foot @ self.slope) @ self.curved @ self.shear.T
        exact = self.study.instrument.log_likelihood(self.measured, self.predict_readings(t)) + density(t)
        return t, exact - density(s) + 0.5 * np.vecdot(s @ self.hessian, s) - s @ self.pull


def run_chains(study, measured, start, steps, rng):
    """(steps, CHAINS, parameters), after a tenth as many steps that are discarded."""
    s = start
    for _ in range(LINEARISATIONS):
        surrogate = LinearisedSurrogate(study, measured, s, rng)
        s = surrogate.run_moves(s, np.full(len(s), 3000), rng)
    t, current = surrogate.weigh(s[: 10 * CHAINS])
    best = np.argsort(-current)[:CHAINS]
    s = s[best]
    t = t[best]
    current = current[best]
    retained_draws = []
    for _ in range(steps + steps // 10):
        trial = surrogate.run_moves(
            s, np.exp(rng.uniform(np.log(200), np.log(4000), CHAINS)).astype(int), rng
        )
        sheared, proposed = surrogate.weigh(trial)
        is_accepted = np.log(rng.random(CHAINS)) < proposed - current
        s[is_accepted], t[is_accepted], current[is_accepted] = (
            trial[is_accepted],
            sheared[is_accepted],
            proposed[is_accepted],
        )
        retained_draws.append(t.copy())
    return np.array(retained_draws[-steps:])


def compute_interval_widths(study, x):
    """Of the 90 % intervals: parameters, and section properties between 10 and 90 % span."""
    profiles = study.simulator.profiles(
        study.space.expand(np.random.default_rng(0).permutation(x)[:4000])
    ).values()
    sections = np.hstack([p.values[:, (p.position > 0.1) & (p.position < 0.9)] for p in profiles])
    return [np.ptp(np.quantile(values, [0.05, 0.95], axis=0), axis=0) for values in (x, sections)]


def compare(title, study, draws, exact, informed):
    parameters, sections = (
        a / b
        for a, b in zip(
            compute_interval_widths(study, draws), compute_interval_widths(study, exact), strict=True
        )
    )
    for what, ratio in (("informed parameters", parameters[informed]), ("sections", sections)):
        within = f"{np.sum(abs(ratio - 1) <= 0.15)} of {len(ratio)}"
        spread = f"{np.median(ratio):.2f} ({ratio.min():.2f}-{ratio.max():.2f})"
        print_score(f"  {title}: width over the chain's, {what}", f"{spread}, {within}", "0.85-1.15")
    shift = (np.abs(draws.mean(axis=0) - exact.mean(axis=0)) / exact.std(axis=0))[informed]
    print_score(
        f"  {title}: mean off the chain's, in deviations",
        f"median {np.median(shift):.2f}, most {shift.max():.2f}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--cases", type=int, default=3)
    parser.add_argument("--steps", type=int, default=1500)
    options = parser.parse_args()
    model = ensure_model(eigentwin.load_study("blade", {"method.model_error": 0}))
    blade = model.study
    prior_deviation = model.study.sample(20_000).std(axis=0)
    for case, measured in enumerate(simulate_test_cases(blade, options.cases, seed=5)[1]):
        draws = model.sample(blade.instrument.unpack(measured), 10_000)[0]
        start = blade.space.standardise(draws[:1000])
        kept = run_chains(blade, measured, start, options.steps, np.random.default_rng(case))
        exact = blade.space.restore(kept.reshape(-1, kept.shape[2]))
        informed = exact.std(axis=0) < 0.9 * prior_deviation
        effective = CHAINS * kept.var(axis=(0, 1)) / kept.mean(axis=0).var(axis=0, ddof=1)
        least, median = np.quantile(effective[informed], [0, 0.5])
        print_score(
            f"case {case + 1}: effective draws of the chains, median (least)", f"{median:.0f} ({least:.0f})"
        )
        compare("network", blade, draws, exact, informed)
        seconds, (refined, solves) = measure_cpu_s(
            partial(
                refine, model.method, measured, start, np.zeros((len(start), 0), int), Request(), Services()
            )
        )
        print_score(f"  refined: converged {refined.converged}", f"{solves:,} solves, {seconds:.0f} CPU s")
        compare("refined", blade, blade.space.restore(refined.draws), exact, informed)
