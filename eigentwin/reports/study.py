"""The sections that every study's report has, whatever its method."""

from collections.abc import Mapping

from eigentwin.platform.method import Section, Table
from eigentwin.platform.study.definition import Study

History = list[dict[str, float]]


def build_training_section(histories: list[History]) -> Section:
    """Return the loss curves of each network that was trained."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figures = {}
    sentences = []
    for number, history in enumerate(histories, 1):
        figure = Figure(figsize=(7.5, 3.4), layout="constrained")
        axes = figure.subplots()
        epochs = [epoch["epoch"] for epoch in history]
        for name in ("train", "validation"):
            axes.plot(epochs, [epoch[f"{name}_loss"] for epoch in history], label=name)
        best = min(history, key=lambda epoch: epoch["validation_loss"])
        axes.plot(best["epoch"], best["validation_loss"], "ko", label="kept")
        axes.set(xlabel="epoch", ylabel="loss")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
        figures["Loss by epoch" + (f", network {number}" if len(histories) > 1 else "")] = figure
        sentences.append(
            f"The weights of epoch {best['epoch']} of {len(history)} were kept: "
            f"their validation loss, {best['validation_loss']:.4g}, was the lowest."
        )
    return Section("Training", "\n".join(sentences), figures=figures)


def build_selection_section(parameters: list[str], by_sobol: list[str], by_scores: list[str]) -> Section:
    """Return the parameters that Sobol' indices select, beside those that the test scores select."""
    rows = [
        [name, name in by_sobol, name in by_scores] for name in parameters if name in by_sobol + by_scores
    ]
    text = (
        f"Sobol' indices select {len(by_sobol)} parameters and the test scores {len(by_scores)}; "
        f"{len(set(by_sobol) & set(by_scores))} are in both. An index says that a parameter moves a "
        "response, and a score that it can be told from the others in the readings."
    )
    return Section("Two selections", text, [Table(["Parameter", "By Sobol'", "By scores"], rows, "Selected")])


def build_data_section(
    rows: Mapping[str, int], failures: Mapping[str, int], in_folds: bool = False
) -> Section:
    """`rows` counts the train, validation and test rows, and `failures` the failed solves by reason."""
    failed = sum(failures.values())
    text = (
        f"{rows['train']:,} solves were learnt from, {rows['validation']:,} chose the weights and settings, "
        f"and {rows['test']:,} were held out for the scores alone. "
    )
    if in_folds:
        text = f"The stored model learnt from all {sum(rows.values()):,} rows. Folds gave the scores. "
    if failed:
        text += (
            f"{failed:,} more failed, {failed / (failed + sum(rows.values())):.1%} of all, and were left out."
        )
    else:
        text += "No solve failed."
    return Section("Data", text)


def build_settings_section(study: Study, settings: Mapping[str, object]) -> Section:
    """`settings` are the study's, by dotted key."""
    priors = [
        [
            name,
            ", ".join(
                f"{k}: {v}" for k, v in prior.dump().items() if v is not None and k not in ("nominal", "unit")
            ),
            None if prior.tied else prior.nominal_value,
            prior.unit,
        ]
        for name, prior in study.space.priors.items()
    ]
    tables = [
        Table(["Key", "Value"], [[key, str(value)] for key, value in settings.items()], "Study"),
        Table(["Parameter", "Prior", "Nominal", "Unit"], priors, "Priors"),
    ]
    return Section("Settings", tables=tables)
