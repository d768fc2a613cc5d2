"""What the rotor's benchmarks share: a study's measurements, and cross-validated scores that resume."""

import json
import time

from eigentwin.jobs.job import Job
from eigentwin.jobs.preparation import prepare_inputs
from eigentwin.jobs.stages.cases import read_cases
from eigentwin.jobs.stages.task_services import build_task_services
from eigentwin.methods.classification.classifier_settings import ClassifierSettings
from eigentwin.methods.classification.evaluation import format_percent
from eigentwin.methods.classification.folds import CrossValidation
from eigentwin.methods.classification.samples import Samples
from eigentwin.methods.classification.scores import score
from eigentwin.platform.designs import Split
from eigentwin.platform.keys import hash_values
from eigentwin.platform.mappings import merge_nested
from eigentwin.platform.method import Cases
from eigentwin.platform.storage.workspace import Workspace

PAPER_LABELS = ("RAD", "ANG", "MAGN", "DAM")


def load_cases(study):
    """Return all cases of the study's data set, solving those that EIGENTWIN_WORKSPACE lacks."""
    job = Job(study, Workspace())
    return Cases.join(read_cases(job, prepare_inputs(job).dataset, *Split)[0])


def measure_cases(study, cases=None, seed=0):
    method = study.settings.method.model_copy(update={"seed": seed})
    return method.measure(study, cases or load_cases(study))


def build_preset(study, name, **overrides):
    return ClassifierSettings(**merge_nested(study.settings.method.get_preset(name).dump(), overrides))


def select_label(samples, label):
    column = samples.classes[:, [list(samples.labels).index(label)]]
    return Samples(samples.readings, column, samples.groups, {label: samples.labels[label]})


def cross_validate(study, samples, preset, folds=None, mask=None):
    """Return five-fold metrics. They are cached in the workspace, so an interrupted benchmark resumes."""
    folds = samples.assign_folds(5, 0) if folds is None else folds
    checksum = samples.readings[::7, ::97].sum().item()
    data_key = hash_values(checksum, list(samples.labels), folds.tolist(), samples.groups.tolist())
    key = hash_values(data_key, preset.dump(), study.settings.method.code())
    path = Workspace().create_directory("benchmarks") / f"{key}.json"
    if not path.exists():
        start = time.monotonic()
        services = build_task_services(study.settings.resources.gpu)
        predictions = CrossValidation(samples, folds, study.instrument).predict({"": preset}, services)[""]
        staging_path = path.with_suffix(".partial")
        metrics = score(samples, predictions, mask) | {"seconds": time.monotonic() - start}
        staging_path.write_text(json.dumps(metrics))
        staging_path.replace(path)
    return json.loads(path.read_text())


def format_accuracy(metrics, label):
    return format_percent(metrics, f"accuracy_{label}")
