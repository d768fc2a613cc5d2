from pathlib import Path

import pytest

from eigentwin import load_study
from eigentwin.jobs.stages.evaluate import EvaluationResult, resolve_gates
from eigentwin.platform.method import MIN_TEST_CASES

CALIBRATED = {"coverage_90_upper": 1, "coverage_90_lower": 0.6, "coverage_90_worst_upper": 1, "r2_mean": 0.5}
STUDY_GATES = [None, {"r2_mean": {"min": 0}}, {"test_cases": {"min": 1}}]


def build_scores(gates, **metrics):
    settings = load_study("python", {"gates": gates}).settings
    metrics = CALIBRATED | metrics
    return EvaluationResult(Path(), metrics, resolve_gates(settings, metrics), waived=gates == {})


@pytest.mark.parametrize("gates", [*STUDY_GATES, {}])
def test_no_gates_pass_a_model_on_nine_cases(gates):
    scores = build_scores(gates, test_cases=9, skill_lower=0.9)
    assert not scores.passed
    assert "test_cases is 9 and must be at least" in scores.verdict
    assert scores.promotable == (gates == {})
    assert build_scores(gates, test_cases=10 * MIN_TEST_CASES, skill_lower=0.9).passed


@pytest.mark.parametrize("gates", STUDY_GATES)
def test_a_model_that_returns_the_prior_fails(gates):
    scores = build_scores(gates, test_cases=1000, skill_lower=-0.01)
    assert not scores.promotable
    assert "skill_lower is -0.01" in scores.verdict
