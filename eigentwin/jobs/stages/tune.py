"""The tune stage: a search over the method's settings, scored on the validation rows."""

from dataclasses import dataclass, replace
from typing import Any

from filelock import FileLock

from eigentwin.jobs.job import Job
from eigentwin.jobs.stages.cases import TrainingInputs, build_training_problem, compute_problem_key
from eigentwin.platform.errors import InputError
from eigentwin.platform.keys import hash_module_code, hash_values
from eigentwin.platform.method import Section, Table
from eigentwin.tuning.trials import (
    Trial,
    TrialStore,
    apply_values,
    get_baseline_values,
    search_space,
    select_best_trial,
)

DEFAULT_TRIALS = 20
"""What `eigentwin tune` runs when the study has `trials: 0`."""


@dataclass(frozen=True)
class TuningResult:
    """A finished search. `ran` counts the trials that this call ran."""

    trials: list[Trial]
    ran: int = 0

    @property
    def best(self) -> Trial:
        return select_best_trial(self.trials)

    def summarise(self) -> dict[str, Any]:
        states = [trial.state for trial in self.trials]
        return {
            "best": self.best.values,
            "loss": self.best.loss,
            "default_loss": next((trial.loss for trial in self.trials if trial.is_baseline), None),
            "trials": len(self.trials),
            "stopped_early": states.count("stopped"),
            "failed": states.count("failed"),
            "ran": self.ran,
        }

    def build_section(self) -> Section:
        keys = list(self.best.values)
        ranked = sorted(
            self.trials, key=lambda trial: (trial.state != "finished", trial.loss is None, trial.loss)
        )
        rows = [
            [
                trial.number,
                trial.loss,
                f"{trial.state} {trial.reason}".strip(),
                len(trial.validation_losses),
                *(trial.values[key] for key in keys),
            ]
            for trial in ranked
        ]
        text = f"Trial {self.best.number} of {len(self.trials)} had the lowest loss on held-out rows."
        return Section("Tuning", text, [Table(["Trial", "Loss", "State", "Epochs", *keys], rows, "Trials")])


def apply_tuning(job: Job, inputs: TrainingInputs) -> tuple[Job, TuningResult | None]:
    """Return the job with the best settings of the study's search, or of one that `tune` has finished."""
    store = _open_trial_store(job)
    if job.study.settings.tuning.trials:
        tuned = tune(job, inputs)
    elif trial_count := store.read_finished_count():
        tuned = TuningResult(store.read_trials()[:trial_count])
    else:
        return job, None
    method = apply_values(job.study.settings.method, tuned.best.values)
    return replace(job, study=job.study.replace(method=method)), tuned


def tune(job: Job, inputs: TrainingInputs) -> TuningResult:
    """Run the trials that are missing. Asking for more trials continues the same search."""
    store = _open_trial_store(job)
    trial_count = job.study.settings.tuning.trials or store.read_finished_count() or DEFAULT_TRIALS
    ran = 0
    if store.read_finished_count() < trial_count:
        if not search_space(job.study.settings):
            raise InputError("tuning.space: there is nothing to vary. Give at least one range.")
        name = f"tuning-{store.key}"
        with FileLock(job.workspace.create_directory("locks") / name), job.workspace.acquire_lock(name):
            ran = _search(job, inputs, store, trial_count)
    return TuningResult(store.read_trials()[:trial_count], ran)


def _open_trial_store(job: Job) -> TrialStore:
    settings = job.study.settings
    space = {key: value_range.dump() for key, value_range in search_space(settings).items()}
    key = hash_values(compute_problem_key(job.study), space, settings.tuning.seed, hash_module_code(__name__))
    return TrialStore(job.workspace.storage / "tuning" / key)


def _search(job: Job, inputs: TrainingInputs, store: TrialStore, trial_count: int) -> int:
    problem, source = build_training_problem(job, inputs)

    from eigentwin.actors.connection import connect
    from eigentwin.tracking.runs import Lineage, open_run
    from eigentwin.tracking.store import Store
    from eigentwin.tuning.search import Search, run_search

    settings = job.study.settings
    with open_run(Store(job.workspace), settings.name, f"{settings.name} tuning", store.key) as run:
        run.log_lineage(settings.name, Lineage(source.uri, source.key, source.rows))
        logged_names = run.list_child_names()
        previous_trials = store.read_trials()

        def log_trial(trial: Trial) -> None:
            if (name := f"trial {trial.number}") not in logged_names:
                with run.start_child(name, failed=trial.state == "failed") as child:
                    metrics = {"seconds": trial.seconds} | (
                        {} if trial.loss is None else {"loss": trial.loss}
                    )
                    child.log(trial.values, metrics, {"validation_loss": trial.validation_losses})
                    child.set_tags({"state": trial.state, "reason": trial.reason})

        for trial in previous_trials:
            log_trial(trial)
        if len(previous_trials) < trial_count:
            connect()
            objective = settings.method.objective(problem)
            search = Search(
                settings.method,
                search_space(settings),
                get_baseline_values(settings),
                objective,
                settings.tuning.seed,
                settings.resources.gpu,
            )
            with job.progress("Tuning", trial_count - len(previous_trials)) as advance:

                def on_trial_end(trial: Trial) -> None:
                    log_trial(trial)
                    advance(1)

                run_search(search, store, trial_count, on_trial_end)
        best = select_best_trial(store.read_trials()[:trial_count])
        run.log({}, {"best_loss": best.loss or 0.0})
        run.set_tags(
            {"best_trial": best.number, **{f"best.{key}": value for key, value in best.values.items()}}
        )
    store.mark_finished(trial_count)
    return max(0, trial_count - len(previous_trials))
