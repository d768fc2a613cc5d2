"""The conformance check of simulators."""

import copy

import numpy as np

from eigentwin.platform.batches import concatenate_responses, get_response_layout
from eigentwin.platform.method import Section
from eigentwin.platform.protocols import Responses
from eigentwin.platform.study.definition import Study
from eigentwin.reports.parts import draw
from eigentwin.testing.requirements import are_close, check_block, dump_json, require, solve_first_rows


def check_simulator(study: Study, rows: int = 4, tolerance: float = 1e-9) -> None:
    """Solve the design's first `rows` three times. They must agree to `tolerance` of the largest value."""
    check_block(study, "simulator")
    key = study.solves_key
    x, seeds, responses = solve_first_rows(study, rows)
    _check_responses(study, responses, len(x))
    _check_repeatable(study, (x, seeds), responses, tolerance)
    _check_derived(study, x, responses)
    dump_json(study.simulator.summary(study.nominal), "`summary`")
    draw(Section("", figures=study.simulator.figures()))
    require(
        Study(study.settings).solves_key == key, "solving must leave the code's and the inputs' key as it was"
    )


def _check_responses(study: Study, responses: Responses, rows: int) -> None:
    require(isinstance(responses, Responses), "`solve` must give `Responses`")
    has_statuses = responses.status.shape == (rows,) and all(
        isinstance(s, str) and s for s in responses.status
    )
    require(has_statuses, "`solve` must give each row a status: `OK`, or why it failed")
    states = study.settings.simulator.states()
    leading = (rows, states) if states else (rows,)
    for name, values in responses.items():
        require(values.dtype.kind == "f", f"the response '{name}' must be real floats, not {values.dtype}")
        require(values.shape[: len(leading)] == leading, f"the shape of '{name}' must start with {leading}")
    same_layout = get_response_layout(study.nominal).items() <= get_response_layout(responses).items()
    require(same_layout, "every solve must give the same names and shapes as the nominal one")


def _check_repeatable(
    study: Study, design: tuple[np.ndarray, np.ndarray], responses: Responses, tolerance: float
) -> None:
    x, seeds = design
    first = {name: values.copy() for name, values in responses.items()}
    reversed_x = study.space.expand(x[::-1])
    argument = reversed_x.copy()
    repeated = study.simulator.solve(argument, seeds[::-1]).take(slice(None, None, -1))
    require(np.array_equal(argument, reversed_x), "`solve` must not change `x`")
    require(are_close(first, responses, 0), "`solve` must not overwrite the arrays that it gave before")
    require(
        are_close(first, repeated, tolerance),
        "a row's responses must follow from its parameters and its seed, not from its index or the past",
    )
    worker = copy.deepcopy(study)  # as an actor gets it, without the built simulator
    unbatched = concatenate_responses([worker.solve(x[[row]], seeds[[row]]) for row in range(len(x))])
    require(
        are_close(first, unbatched, tolerance),
        "a row's responses must be the same alone as in a batch, and from a newly built simulator",
    )


def _check_derived(study: Study, x: np.ndarray, responses: Responses) -> None:
    settings = study.settings.simulator
    solved = responses.take(responses.ok)
    x = x[responses.ok]
    derived = settings.derive(study.get_parameter_values(x), solved)
    for name, values in derived.items():
        require(len(values) == len(x), f"the derived '{name}' must have the rows as its first axis")
    for name, label in settings.labels().items():
        require(name in derived, f"`derive` must give the label '{name}'")
        in_range = np.isin(derived[name], np.arange(-1, len(label.classes))).all()
        require(in_range, f"the label '{name}' must number its classes from 0, or be -1")
        require(
            label.healthy in (None, *label.classes), f"the healthy class of '{name}' must be one of its own"
        )
    groups = study.assign_groups(x, np.arange(len(x)))
    require(groups.shape == (len(x),) and groups.min() >= 0, "`groups` must number each row's group from 0")
    curves = study.simulator.profiles(study.space.expand(x)) | study.simulator.splines(study.space.expand(x))
    require(
        settings.has_profiles or not curves, "a simulator with profiles or splines must set `has_profiles`"
    )
    for name, curve in curves.items():
        has_shape = curve.values.shape == (len(x), len(curve.position))
        require(has_shape, f"the profile '{name}' must have shape (rows, stations)")
