"""The champion alias, and the record of why it moved or stayed.

A version's tags remember what was decided, so that no repeated command decides it again:

    reason     the last decision in sentences. The description has them all, with their dates
    standing   "compared", "promoted" or "promoted by hand"
    judged     a key of the evidence on which `retrain` last judged it
    held       "true" on a champion that only a promotion by hand may replace
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from filelock import FileLock

from eigentwin.platform.errors import InputError
from eigentwin.tracking.registry import (
    CHAMPION,
    Version,
    fetch_model_directory,
    list_all_versions,
    list_versions,
    resolve,
)
from eigentwin.tracking.store import Store

COMPARED = "compared"
PROMOTED = "promoted"
BY_HAND = "promoted by hand"
MAX_TEXT_LENGTH = 5000


@dataclass(frozen=True)
class Decision:
    """`champion` gives the version the alias, takes it away (False) or leaves it (None)."""

    reason: str
    champion: bool | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)


def find_champion(store: Store, name: str) -> Version | None:
    return next((version for version in list_versions(store, name) if CHAMPION in version.aliases), None)


def is_held(champion: Version | None) -> bool:
    return champion is not None and champion.tags.get("held") == "true"


def was_champion(version: Version) -> bool:
    return CHAMPION in version.aliases or version.tags.get("standing") in (PROMOTED, BY_HAND)


@contextmanager
def lock_champion(store: Store, name: str) -> Iterator[Version | None]:
    """Yield the champion, which no other command of this workspace moves until the block ends."""
    with FileLock(store.workspace.create_directory("locks") / f"champion-{name}"):
        yield find_champion(store, name)


def record_decision(store: Store, version: Version, champion: Version | None, decision: Decision) -> None:
    """Apply `decision`. The tags are written last, so an interrupted call can be repeated."""
    name = version.name
    number = str(version.number)
    reason = decision.reason[:MAX_TEXT_LENGTH]
    with store.open_client() as client:
        history = client.get_model_version(name, number).description or ""
        if not history.endswith(reason):
            entry = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC: {reason}"
            client.update_model_version(name, number, f"{history}\n\n{entry}".strip()[-MAX_TEXT_LENGTH:])
        client.set_model_version_tag(name, number, "reason", reason)
        if version.run_id and client.get_run(version.run_id).info.lifecycle_stage == "active":
            client.set_tag(version.run_id, "reason", reason)
            for metric, score in decision.metrics.items():
                client.log_metric(version.run_id, metric, score)
        if decision.champion:
            if champion and "standing" not in champion.tags:
                client.set_model_version_tag(name, str(champion.number), "standing", PROMOTED)
            # A hold must be in place before the alias arrives.
            if "held" in decision.tags:
                client.set_model_version_tag(name, number, "held", decision.tags["held"])
            client.set_registered_model_alias(name, CHAMPION, number)
            if champion and champion.number != version.number and is_held(champion):
                client.delete_model_version_tag(name, str(champion.number), "held")
        elif decision.champion is False:
            if champion and "standing" in champion.tags:
                client.delete_model_version_tag(name, number, "standing")
            client.delete_registered_model_alias(name, CHAMPION)
        for tag, value in decision.tags.items():
            client.set_model_version_tag(name, number, tag, value)


def summarise_versions(store: Store, name: str | None) -> list[dict[str, Any]]:
    """Return what `eigentwin versions --json` lists, for the model `name` or for all."""
    return [
        {
            "model": version.name,
            "version": version.number,
            "aliases": version.aliases,
            "held": CHAMPION in version.aliases and is_held(version),
            "created": datetime.fromtimestamp(version.created_ms / 1000)
            .astimezone()
            .isoformat("T", "seconds"),
            "passed": version.tags.get("passed") == "true",
            "reason": version.tags.get("reason") or version.tags.get("verdict", ""),
            "run_id": version.run_id,
        }
        for version in list_all_versions(store, name)
    ]


def promote(store: Store, model: str, hold: bool | None = None, comment: str = "") -> dict[str, Any]:
    """Make a version the champion by hand. Unless `hold` says otherwise, a rollback is held."""
    version = resolve(store, model)
    if hold is None and model.removeprefix("models:/") == version.name:
        raise InputError(
            f"{model}: name a version, as in {version}. `eigentwin versions {model}` lists them."
        )
    fetch_model_directory(store, version)  # a version whose files are gone is rejected
    with lock_champion(store, version.name) as champion:
        is_champion = champion is not None and champion.number == version.number
        is_rollback = champion is not None and version.number < champion.number
        held = (is_held(champion) if is_champion else is_rollback) if hold is None else hold
        action = f"{'Rolled back' if is_rollback else 'Promoted'} by hand"
        sentences = [
            f"{version} stays the champion."
            if is_champion
            else f"{action} from {champion or 'no champion'} to {version}.",
            f"It is held until the next promotion by hand, or `eigentwin promote {version.name} --no-hold`."
            if held
            else "A better model may replace it.",
            "" if version.tags.get("passed") == "true" else version.tags.get("verdict", ""),
            comment,
        ]
        reason = " ".join(filter(None, sentences))
        tags = {"standing": BY_HAND, "held": str(held).lower()}
        record_decision(store, version, champion, Decision(reason, True, tags))
    return {
        "model": version.name,
        "version": version.number,
        "promoted": True,
        "previous": champion and champion.number,
        "held": held,
        "reason": reason,
    }
