import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigentwin import InputError, load_study
from eigentwin.jobs.job import Job
from eigentwin.platform.storage.workspace import Workspace

STUDY = """\
simulator: {kind: python, function: "model.py:simulate"}
parameters:
  stiffness: {uniform: [1, 2], unit: N/m}
  mass: {loguniform: [1.0e-1, 1.0e1]}
design: {samples: 500, seed: 3}
measurement: {kind: vector, noise: 0.01}
method: {kind: updating}
"""


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    (directory / "model.py").write_text(
        "def simulate(p, rng):\n    return {'y': [p['stiffness'] / p['mass']]}\n"
    )
    (directory / "spring.yaml").write_text(STUDY)
    return directory / "spring.yaml"


def test_a_study_is_named_after_its_file_and_finds_files_beside_it(base):
    study = load_study(base)
    assert (study.name, study.parameters, study.rows) == ("spring", ["stiffness", "mass"], 500)
    assert study.inputs == [base.with_name("model.py")]


def test_a_variant_merges_blocks_replaces_priors_and_keeps_its_parents_paths(base, tmp_path):
    variant = tmp_path / "variant.yaml"
    variant.write_text(f"extends: {base}\ndesign: {{samples: 900}}\n")
    study = load_study(variant)
    assert (study.name, study.rows, study.settings.design.seed) == ("variant", 900, 3)
    assert study.solves_key == load_study(base).solves_key
    variant.write_text(f"extends: {base}\nparameters: {{mass: {{normal: [1, 0.1]}}}}\n")
    study = load_study(variant)
    assert study.space.priors["mass"].loguniform is None
    assert study.solves_key != load_study(base).solves_key


def test_overrides_take_dotted_keys_and_leave_the_study_as_it_was(base):
    study = load_study(base)
    overridden = load_study(
        study, {"design.samples": 70, "tuning.space.training.batch": {"integers": [8, 9]}}
    )
    assert (study.rows, overridden.rows, overridden.settings.design.seed) == (500, 70, 3)
    assert overridden.settings.tuning.space["training.batch"].integers == (8, 9)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("design:", "desing:", "unknown key 'desing'. Did you mean 'design'?"),
        ("samples:", "sample:", "design.sample: unknown key. Did you mean 'samples'?"),
        ("samples: 500", "samples: many", "design.samples: input should be a valid integer"),
        ("[1, 2]", "[2, 1]", "parameters.stiffness: the lower bound 2 must be below the upper bound 1"),
        ("[1, 2]", "[1, .inf]", "parameters.stiffness.uniform.1: input should be a finite number"),
        ("{uniform:", "{unifrom:", "parameters.stiffness.unifrom: unknown key. Did you mean 'uniform'?"),
        ("1.0e-1", "0", "parameters.mass: a logarithmic prior needs a positive first number"),
        ("kind: vector", "kind: vectr", "measurement.kind: 'vectr' is not installed. Did you mean 'vector'?"),
        (", noise: 0.01", "", "measurement: 'noise' is missing"),
        ("method: {kind: updating}", "", "method.kind: missing"),
        ("model.py", "other.py", "there is no file"),
        ("seed: 3}", "seed: 3", "line 6: not valid YAML"),
        ("design:", "method: {}\ndesign:", "not valid YAML"),
        ("design:", "extends: bad.yaml\ndesign:", "extends itself"),
        ("design:", "name: ../up\ndesign:", "name: string should match"),
        ("design:", "description: &a [*a]\ndesign:", "past the limit"),
        ("design:", "gates: {rmse: {min: 2, max: 1}}\ndesign:", "gates.rmse: no score is at least 2"),
        (STUDY, "just words", "not a study"),
    ],
)
def test_a_mistake_is_one_message_that_names_the_file_and_the_location(base, old, new, message):
    (path := base.with_name("bad.yaml")).write_text(STUDY.replace(old, new))
    with pytest.raises(InputError, match=re.escape(message)) as raised:
        load_study(path)
    assert str(raised.value).startswith(str(path))
    assert "\n" not in str(raised.value)


def test_an_unknown_study_suggests_a_built_in_one():
    with pytest.raises(InputError, match="Did you mean 'blade'"):
        load_study("blaed")


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["kind", "min", "a"]), inner),
    max_leaves=4,
)
KEYS = [
    "name",
    "simulator",
    "parameters",
    "parameters.mass",
    "design",
    "design.levels",
    "store",
    "measurement",
]
KEYS += ["method", "method.kind", "tuning.space", "gates", "gates.a", "resources.gpu"]


@pytest.mark.parametrize("key", KEYS)
@given(value=VALUES)
def test_any_value_gives_a_study_or_an_input_error(base, key, value):
    try:
        assert load_study(base, {key: value}).parameters
    except InputError as error:
        assert str(error).startswith(str(base))


def test_a_study_is_immutable_and_sets_no_attribute_of_its_simulator(tmp_path):
    study = load_study("python")
    with pytest.raises(AttributeError, match="immutable"):
        study.rows = 3
    assert Job(study, Workspace(tmp_path)).study.store.uri == str(tmp_path / "solves")
    assert study.store is None
    assert not {"space", "store"} & vars(study.simulator).keys()
