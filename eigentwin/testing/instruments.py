"""The conformance check of instruments."""

import tempfile
from pathlib import Path

import numpy as np

from eigentwin.platform.study.definition import Study
from eigentwin.testing.requirements import are_close, check_block, require, solve_first_rows


def check_instrument(study: Study, rows: int = 4, tolerance: float = 1e-5) -> None:
    """Measure the design's first `rows`. A file must read back to `tolerance` of its largest value."""
    check_block(study, "measurement")
    x, _, responses = solve_first_rows(study, rows)
    clean = study.build_cases(x, responses).clean
    responses = responses.take(responses.ok)
    instrument = study.instrument
    require(clean.shape[1:] == (len(instrument.labels),), "each reading must have a label")
    require(np.isfinite(clean).all(), "a solved row's clean readings must be finite")
    require((instrument.deviation(clean) >= 0).all(), "no deviation may be negative")
    measured = study.measure(responses, seed=1)
    require(
        are_close(measured, study.measure(responses, seed=1), 0),
        "noise must come from the given generator alone",
    )
    restored = study.settings.method.instrument(study.settings.measurement.restore(instrument.state()))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "measurement.csv"
        instrument.record(measured, path)
        read = restored.unpack(restored.pack(restored.read(path)))
    last = {name: values[-1:] for name, values in instrument.unpack(instrument.accept(measured)).items()}
    require(
        are_close(last, read, tolerance), "a restored instrument must read back the file that `record` wrote"
    )
