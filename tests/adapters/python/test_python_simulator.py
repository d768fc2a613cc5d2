import os
import shutil
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

from eigentwin import EigentwinError, InputError, load_study
from eigentwin.adapters.python.generators import RowGenerators

NOISY = """
    def simulate(p, rng, gain=1):
        if p["a"] > 0.8:
            raise ValueError("too long")
        return {"y": gain * p["a"] + rng.normal(size=3), "z": 1}
"""
NOISY_BATCH = """
    import numpy as np
    def simulate(p, rng, gain=1):
        if (p["a"] > 0.8).any():
            raise ValueError("too long")
        return {"y": gain * p["a"][:, None] + rng.normal(size=(len(rng), 3)), "z": np.ones(len(rng), int)}
"""


def test_the_template_matches_the_beam_equation():
    study = load_study("python")
    modulus = 70e9
    spring = 5e3
    tip = 0.1
    rigidity = modulus * 0.04 * 0.01**3 / 12
    density = 2700 * 0.04 * 0.01
    length = 0.8

    def compute_determinant(b):  # of w = A sin + B cos + C sinh + D cosh, at the two conditions of each end
        s, c, sh, ch = np.sin(b), np.cos(b), np.sinh(b), np.cosh(b)
        k = spring * length / rigidity / b
        m = tip / (density * length) * b
        ends = [
            [0, 1, 0, 1],
            [-k, -1, -k, 1],
            [-s, -c, sh, ch],
            [m * s - c, m * c + s, m * sh + ch, m * ch + sh],
        ]
        return np.linalg.det(ends)

    roots = np.array([brentq(compute_determinant, *span) for span in ((1, 2), (3.5, 5), (6.5, 8))])
    exact = (roots / length) ** 2 * np.sqrt(rigidity / density) / (2 * np.pi)
    assert study.solve([modulus, spring, tip])["frequencies_hz"][0, :3] == pytest.approx(exact, rel=2e-4)


def test_rows_do_not_depend_on_batching(make_python_study):
    options = {"options": {"gain": 2}}
    single = make_python_study(NOISY, "one", options)
    batched = make_python_study(NOISY_BATCH, "many", options | {"batched": True})
    x = single.sample(40)
    seeds = np.arange(40, dtype=np.uint64)
    expected = single.solve(x, seeds)
    assert list(expected.ok) == list(x[:, 0] <= 0.8)
    assert set(expected.status) == {"ok", "ValueError: too long (model.py, line 4)"}
    assert expected["y"][expected.ok][0] - 2 * x[expected.ok][0, 0] == pytest.approx(
        np.random.default_rng(np.argmax(expected.ok)).normal(size=3)
    )
    for study, rows in ((batched, slice(None)), (batched, slice(5, 9)), (single, slice(5, 9))):
        actual = study.solve(x[rows], seeds[rows])
        assert list(actual.ok) == list(expected.ok[rows])
        for name in expected:
            np.testing.assert_array_equal(actual[name], expected[name][rows])


@pytest.mark.parametrize(("source", "batched"), [(NOISY, False), (NOISY_BATCH, True)])
def test_a_first_solve_that_fails_has_every_response(make_python_study, source, batched):
    responses = make_python_study(source, simulator={"batched": batched}).solve([[0.9, 0.5]] * 2)
    assert responses["y"].shape == (2, 3)
    assert np.isnan(responses["y"]).all()


@given(st.lists(st.integers(0, 2**53), min_size=1, max_size=5))
def test_a_batch_draws_from_each_rows_own_generator(seeds):
    rows = len(seeds)
    mean = np.arange(rows, dtype=float)
    rng = RowGenerators(np.array(seeds, np.uint64))
    drawn = (
        rng.normal(mean, 2),
        rng.uniform(0, [1, 2], (rows, 2)),
        rng.choice([1, 5], size=rows),
        rng.random(rows),
    )
    for row, generator in enumerate(map(np.random.default_rng, seeds)):
        expected = (
            generator.normal(row, 2),
            generator.uniform(0, [1, 2], 2),
            generator.choice([1, 5]),
            generator.random(),
        )
        for actual, value in zip(drawn, expected, strict=True):
            np.testing.assert_array_equal(actual[row], value)
    with pytest.raises(InputError, match="first axis"):
        rng.normal()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import no_such_library", r"cannot be imported: ModuleNotFoundError.*model.py, line 1.*Install it"),
        ("def simulate(:", "cannot be imported: SyntaxError.*line 1"),
        ("def simulat(p, rng): ...", "no function 'simulate'. Did you mean 'simulat'"),
        ("def simulate(p): ...", r"Give it the arguments \(parameters, rng\)"),
        ("def simulate(p, rng): return [1, 2]", r"returned \[1, 2\]. Return a dict"),
        ("def simulate(p, rng): return {'y': 'high'}", "returned 'y': 'high'"),
        ("def simulate(p, rng): return {'y': [[1], [1, 2]]}", "rectangular"),
        ("def simulate(p, rng): return {'y': 1j}", "complex"),
        ("def simulate(p, rng): return {'y': [1] * (1 + (p['a'] > 0.5))}", "'y' has shape .* in another"),
        ("def simulate(p, rng): return {'y' if p['a'] > 0.5 else 'z': 1}", "is absent in another"),
    ],
)
def test_a_wrong_function_gets_one_clear_message(make_python_study, source, message):
    study = make_python_study(source)
    with pytest.raises(InputError, match=message):
        study.solve(study.sample(20))


@pytest.mark.parametrize(("text", "message"), [("model.py", "give a file and"), ("gone.py:f", "no file")])
def test_a_wrong_reference_is_rejected_on_loading(make_python_study, text, message):
    with pytest.raises(InputError, match=f"study.yaml: simulator.function: .*{message}"):
        make_python_study(NOISY, simulator={"function": text})


def test_prints_stay_off_standard_output(make_python_study, capfd):
    source = """
        import ctypes, os
        print("importing")
        def simulate(p, rng):
            print("python")
            os.system("echo program")
            ctypes.CDLL(None).puts(b"compiled")
            return {"y": 1}
    """
    make_python_study(source).solve([0.5, 0.5])
    output = capfd.readouterr()
    assert output.out == ""
    assert output.err.split() == ["importing", "python", "program", "compiled"]


def test_studies_share_no_modules(make_python_study, tmp_path):
    source = """
        import mesh
        def simulate(p, rng):
            from parts import late
            return {"y": [mesh.SIZE, late.SIZE]}
    """
    studies = []
    directory = os.getcwd()  # noqa: PTH109
    path = sys.path[:]
    for size, name in enumerate(["one", "two", "one"]):  # the last is an edit that keeps the files' length
        (tmp_path / name / "parts").mkdir(parents=True, exist_ok=True)
        for module in ("mesh.py", "parts/late.py"):
            (tmp_path / name / module).write_text(f"SIZE = {size}")
        studies.append(make_python_study(source, name))
        studies[-1].solve([0.5, 0.5])
    assert [study.solve([0.5, 0.5])["y"][0].tolist() for study in studies] == [[0, 0], [1, 1], [2, 2]]
    assert not {"model", "mesh", "parts"} & sys.modules.keys()
    assert (os.getcwd(), sys.path) == (directory, path)  # noqa: PTH109


def test_inputs_are_found_and_key_the_solves(make_python_study, tmp_path):
    source = """
        import subprocess, sys
        import numpy as np
        sys.path.insert(0, "../library")
        import shared
        def simulate(p, rng):
            if p["a"] > 0.99:
                import rare
            with open("calls.log", "a") as log:
                log.write("x")
            subprocess.run(["sh", "solver.sh"])
            return {"y": np.loadtxt("table.txt") + np.loadtxt("result.txt") + shared.SHIFT}
    """
    files = {
        "library/shared.py": "SHIFT = 1",
        "study/rare.py": "",
        "study/table.txt": "2",
        "study/solver.sh": "echo 4 > result.txt",
        "study/listed.bin": "",
        "study/unused.txt": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    block = {"files": ["listed.bin"]}
    study = make_python_study(source, simulator=block)
    actual = {path.relative_to(tmp_path).as_posix() for path in study.inputs}
    assert actual == files.keys() - {"study/unused.txt"} | {"study/model.py"}

    assert make_python_study(simulator=block, name="other").solves_key == study.solves_key
    assert (tmp_path / "study/calls.log").read_text() == "x"
    (tmp_path / "study/table.txt").write_text("3")
    edited = make_python_study(simulator=block)
    assert edited.solves_key != study.solves_key
    assert edited.nominal["y"] == 8


def test_a_moved_study_keeps_its_key(make_python_study, tmp_path):
    key = make_python_study(NOISY).solves_key
    shutil.move(tmp_path / "study", tmp_path / "moved")
    assert make_python_study(None, "moved").solves_key == key


@pytest.mark.parametrize("beside", [True, False])
def test_a_function_in_a_package(make_python_study, tmp_path, monkeypatch, beside):
    package = tmp_path / ("study" if beside else "elsewhere") / "beams"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("")
    (package / "sizes.py").write_text("SIZE = 7")
    (package / "solver.py").write_text("from .sizes import SIZE\ndef run(p, rng): return {'y': SIZE}")
    if not beside:
        monkeypatch.syspath_prepend(package.parent)
    study = make_python_study(simulator={"function": "beams.solver:run"})
    assert [path.name for path in study.inputs] == ["__init__.py", "sizes.py", "solver.py"]
    assert load_study(study, {"design.samples": 5}).nominal["y"] == 7


def test_loading_runs_no_code_and_a_crash_is_reported(make_python_study, tmp_path):
    study = make_python_study("import os\nopen('ran', 'w').close()\nos._exit(3)")
    assert not (tmp_path / "study/ran").exists()
    with pytest.raises(InputError, match=r"ended its process \(exit status 3"):
        _ = study.solves_key


@pytest.mark.parametrize("hanging_step", ["solves_key", "nominal"])
@pytest.mark.parametrize("resources", [{"time_limit_s": 1}, {}])
def test_a_hanging_nominal_solve_is_killed(make_python_study, monkeypatch, hanging_step, resources):
    monkeypatch.setattr("eigentwin.platform.study.watchdog.STARTUP_ALLOWANCE_S", 0)
    monkeypatch.setattr("eigentwin.platform.study.watchdog.DEFAULT_TIMEOUT_S", 600 if resources else 1)
    study = make_python_study("import time\ndef simulate(p, rng): time.sleep(600)", resources=resources)
    with pytest.raises(EigentwinError, match="nominal parameters did not end within the time limit of 1 s"):
        getattr(study, hanging_step)


def test_a_crash_of_the_nominal_solve_is_reported(make_python_study):
    study = make_python_study("import os\ndef simulate(p, rng): os._exit(3)")
    with pytest.raises(InputError, match=r"nominal parameters.*ended its process \(exit status 3"):
        _ = study.nominal


def test_dotfiles_and_key_files_key_the_solves_but_are_copied_only_if_listed(make_python_study, tmp_path):
    names = [".env", ".config/site.ini", "server.pem", "table.txt"]
    source = f"def simulate(p, rng): return {{'y': [len(open(name).read()) for name in {names}]}}"
    for name in names:
        (tmp_path / ".hidden" / name).parent.mkdir(exist_ok=True)
        (tmp_path / ".hidden" / name).write_text("1")
    study = make_python_study(source, ".hidden")
    assert len(study.inputs) == 5
    assert [path.name for path in study.model_inputs] == ["model.py", "table.txt"]
    listing = make_python_study(source, ".hidden", {"files": [".env"]})
    assert [path.name for path in listing.model_inputs] == [".env", "model.py", "table.txt"]
