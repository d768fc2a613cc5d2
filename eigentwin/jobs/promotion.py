"""Whether `run` or `retrain` makes a registered version the champion.

`run` promotes a version that passes its gates unless it is shown to be worse than a champion of the same
structure. `retrain` promotes it only if it is shown to be better.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from eigentwin.jobs.job import Job
from eigentwin.jobs.stages.labelled import compute_labelled_key
from eigentwin.jobs.stages.provenance import TrainingProvenance
from eigentwin.jobs.stages.report import PipelineResult
from eigentwin.platform.errors import EigentwinError
from eigentwin.platform.keys import hash_values
from eigentwin.tracking.champion import (
    BY_HAND,
    COMPARED,
    PROMOTED,
    Decision,
    find_champion,
    is_held,
    lock_champion,
    record_decision,
    was_champion,
)
from eigentwin.tracking.registry import CHAMPION, Version, fetch_model_directory
from eigentwin.tracking.store import Store

if TYPE_CHECKING:
    from eigentwin.jobs.stages.evaluate import EvaluationResult
    from eigentwin.learning.paired import PairedInterval


@dataclass(frozen=True)
class ModelComparison:
    """`finding` is the result in words. `interval` is None if the models were not compared."""

    finding: str
    interval: PairedInterval | None = None
    case_source: str = ""

    @property
    def is_better(self) -> bool:
        return self.interval is not None and self.interval.low > 0

    @property
    def is_worse(self) -> bool:
        return self.interval is not None and self.interval.high < 0

    def get_metrics(self) -> dict[str, float]:
        values = asdict(self.interval) if self.interval else {}
        return {f"comparison.{key}": value for key, value in values.items()}

    def summarise(self) -> dict[str, Any] | None:
        return asdict(self.interval) | {"cases": self.case_source} if self.interval else None


def decide_run_promotion(job: Job, version: Version, outcome: PipelineResult) -> tuple[bool, str]:
    """Return whether `version` is the champion after `run`, and why.

    A version is promoted only once, so that no repeated command undoes a later decision.
    """
    store = Store(job.workspace)
    scores = outcome.scores
    with lock_champion(store, version.name) as champion:
        is_champion = champion is not None and champion.number == version.number
        standing = (champion if champion and is_champion else version).tags.get("standing")
        if is_champion and (scores.promotable or standing == BY_HAND):
            return True, f"{version} is the champion."
        if is_champion:
            decision = Decision(f"{version} is no longer the champion. {scores.verdict}", False)
        elif not scores.promotable:
            return False, f"{version} is not promoted. {scores.verdict} {_format_manual_promotion(version)}"
        elif standing or is_held(champion):
            cause = f"it was {standing} before" if standing else f"{champion} is held by hand"
            return False, f"{version} is not promoted, as {cause}. {_format_manual_promotion(version)}"
        else:
            decision = _decide_replacement(job, champion, version, outcome)
        record_decision(store, version, champion, decision)
        return bool(decision.champion), decision.reason


def _decide_replacement(
    job: Job, champion: Version | None, version: Version, outcome: PipelineResult
) -> Decision:
    sentences = [f"{version} is promoted by `eigentwin run`."]
    metrics = {}
    if champion:
        comparison = _compare_versions(job, champion, version, outcome, require_same_structure=True)
        metrics = comparison.get_metrics()
        if comparison.is_worse:
            reason = f"{version} is not promoted. {comparison.finding} {_format_manual_promotion(version)}"
            return Decision(reason, None, {"standing": COMPARED}, metrics)
        sentences += [f"It replaces {champion}.", comparison.finding]
    return Decision(" ".join([*sentences, outcome.scores.verdict]), True, {"standing": PROMOTED}, metrics)


def decide_retrain_promotion(job: Job, version: Version, outcome: PipelineResult) -> dict[str, Any]:
    """Decide on `version`, unless it has been the champion or was judged on the same evidence.

    Returns the result keys `promoted`, `new`, `reason`, `changed` and `comparison`.
    """
    store = Store(job.workspace)
    settings = job.study.settings.retraining
    scores = outcome.scores
    champion = find_champion(store, version.name)
    held_out_key = compute_labelled_key(job.study, held_out=True)
    evidence_key = hash_values(
        scores.promotable, held_out_key, settings.confidence, settings.cases, champion and is_held(champion)
    )
    if was_champion(version) or version.tags.get("judged") == evidence_key:
        reason = f"Nothing is new. {_describe_standing(version, champion, scores)}"
        return {"promoted": False, "new": False, "reason": reason, "changed": [], "comparison": None}
    changed = []
    comparison = ModelComparison("There was no champion.")
    if champion:
        changed = _list_changes(store, champion, version)
        comparison = _compare_versions(job, champion, version, outcome)
    promoted = (champion is None or comparison.is_better) and scores.promotable and not is_held(champion)
    sentences = [
        f"{version} is promoted." if promoted else f"{version} is not promoted.",
        f"Changed since {champion}: {', '.join(changed)}." if changed else "",
        comparison.finding,
        scores.verdict,
        f"{champion} is held by hand." if is_held(champion) else "",
        "" if promoted else _format_manual_promotion(version),
    ]
    reason = " ".join(filter(None, sentences))
    tags = {"standing": PROMOTED if promoted else COMPARED} if champion or promoted else {}
    decision = Decision(reason, promoted or None, tags | {"judged": evidence_key}, comparison.get_metrics())
    with lock_champion(store, version.name) as current:
        if (current and current.number, is_held(current)) != (
            champion and champion.number,
            is_held(champion),
        ):
            raise EigentwinError(f"{version.name}: the champion changed meanwhile. Repeat the command.")
        record_decision(store, version, champion, decision)
    return {
        "promoted": promoted,
        "new": True,
        "reason": reason,
        "changed": changed,
        "comparison": comparison.summarise(),
    }


def _format_manual_promotion(version: Version) -> str:
    return f"To promote it anyway: eigentwin promote {version}"


def _describe_standing(version: Version, champion: Version | None, scores: EvaluationResult) -> str:
    if CHAMPION in version.aliases:
        return f"{version} stays the champion." + ("" if scores.passed else f" {scores.verdict}")
    if was_champion(version):
        return (
            f"The study gives {version}, which was the champion once. The champion is {champion or 'none'}. "
            f"To go back to it: eigentwin promote {version}"
        )
    return version.tags.get("reason", "")


def _list_changes(store: Store, champion: Version, version: Version) -> list[str]:
    """Return the parts of the study in which the two versions differ."""
    before = TrainingProvenance.load(fetch_model_directory(store, champion)).part_keys
    after = TrainingProvenance.load(fetch_model_directory(store, version)).part_keys
    return [part for part, key in after.items() if before.get(part) != key] or ["eigentwin's own code"]


def _compare_versions(
    job: Job,
    champion: Version,
    version: Version,
    outcome: PipelineResult,
    require_same_structure: bool = False,
) -> ModelComparison:
    from eigentwin.jobs.comparison.losses import IncomparableError
    from eigentwin.jobs.comparison.models import Candidate, compare_models, is_same_structure

    store = Store(job.workspace)
    try:
        old = Candidate.load(fetch_model_directory(store, champion))
    except EigentwinError as error:
        return ModelComparison(
            f"It cannot be compared with {champion}: the champion cannot be loaded ({error})."
        )
    new = Candidate.load(fetch_model_directory(store, version))
    if require_same_structure and not is_same_structure(old, new):
        return ModelComparison(
            f"It was not compared with {champion}, as the simulated structure has changed."
        )
    try:
        interval, case_source = compare_models(job, outcome.dataset, old, new)
    except IncomparableError as error:
        return ModelComparison(f"It cannot be compared with {champion}: {error}.")
    relation = (
        "better than" if interval.low > 0 else "worse than" if interval.high < 0 else "not shown better than"
    )
    finding = (
        f"It is {relation} {champion} on {interval.groups} {case_source}: the gain in loss is "
        f"{interval.gain:.3g} ({100 * job.study.settings.retraining.confidence:g} % interval "
        f"{interval.low:.3g} to {interval.high:.3g})."
    )
    return ModelComparison(finding, interval, case_source)
