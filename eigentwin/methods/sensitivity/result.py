"""The result of a sensitivity analysis: indices, parameter selection, report section and stored form."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from eigentwin.methods.sensitivity.selection import select_by_svd_qr
from eigentwin.methods.sensitivity.sobol import SobolIndices
from eigentwin.platform.method import Section, Table
from eigentwin.platform.study.definition import Sensitivity

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FILE_NAME = "indices.parquet"
MAX_LISTED_INDICES = 2000  # more are only in the Parquet file
MAX_PLOTTED_PARAMETERS = 60  # more labels would be illegible
MAX_PLOTTED_GROUPS = 40
INDEX_KEYS = ("first", "first_margin", "total", "total_margin")
"""The JSON keys and Parquet columns of the fields of `SobolIndices`, in order."""


@dataclass(frozen=True)
class Analysis:
    """The Sobol' indices of a study.

    Attributes:
        layout: the shape of each response. The outputs are the responses' elements, in C order.
        varying: (outputs,), the outputs that vary by more than rounding error. Only they select parameters.
        source: the data set's URI, its numbers of rows and blocks, and its failures.
    """

    parameters: list[str]
    layout: dict[str, tuple[int, ...]]
    indices: SobolIndices
    varying: np.ndarray
    source: dict[str, Any]
    settings: Sensitivity
    file: Path | None = None

    @cached_property
    def outputs(self) -> list[str]:
        """The name of each output, such as `frequencies_hz[0]`."""
        return [
            f"{name}[{','.join(map(str, index))}]" if shape else name
            for name, shape in self.layout.items()
            for index in np.ndindex(*shape)
        ]

    @cached_property
    def groups(self) -> dict[str, np.ndarray]:
        """The varying outputs' indices, by response or, with several axes, by its leading index (a mode)."""
        groups: dict[str, np.ndarray] = {}
        start = 0
        for name, shape in self.layout.items():
            outputs = start + np.arange(math.prod(shape))
            start += len(outputs)
            if len(shape) > 1:
                groups |= {f"{name}[{index}]": row for index, row in enumerate(outputs.reshape(shape[0], -1))}
            else:
                groups[name] = outputs
        return {
            name: outputs[self.varying[outputs]]
            for name, outputs in groups.items()
            if self.varying[outputs].any()
        }

    @cached_property
    def scores(self) -> dict[str, dict[str, Any]]:
        """By parameter: its largest indices, the first-order one's output, and the rules that select it."""
        first = self.indices.first * self.varying[:, None]
        total = self.indices.total * self.varying[:, None]
        svd_qr_columns = {
            column
            for outputs in self.groups.values()
            for column in select_by_svd_qr(total[outputs], self.settings.energy).tolist()
        }
        scores = {}
        for column, name in enumerate(self.parameters):
            first_row = first[:, column].argmax()
            total_row = total[:, column].argmax()
            scores[name] = {
                "first": float(first[first_row, column]),
                "first_margin": float(self.indices.first_margin[first_row, column] * self.varying[first_row]),
                "output": self.outputs[first_row] if first[first_row, column] > 0 else None,
                "total": float(total[total_row, column]),
                "total_margin": float(self.indices.total_margin[total_row, column] * self.varying[total_row]),
                "by_threshold": bool(first[first_row, column] >= self.settings.threshold),
                "by_svd_qr": column in svd_qr_columns,
            }
        return scores

    @property
    def selected(self) -> list[str]:
        """The parameters that either rule selects, in the study's order."""
        return [name for name, score in self.scores.items() if score["by_threshold"] or score["by_svd_qr"]]

    def _get_index_arrays(self) -> dict[str, np.ndarray]:
        return dict(zip(INDEX_KEYS, vars(self.indices).values(), strict=True))

    def summarise(self) -> dict[str, Any]:
        """Return the JSON result. A small analysis lists all its `indices`, by output, kind and parameter."""
        summary = self.source | {
            "outputs": len(self.outputs),
            "constant_outputs": int((~self.varying).sum()),
            "file": self.file and str(self.file),
            "selected": self.selected,
            "parameters": self.scores,
        }
        if self.indices.first.size <= MAX_LISTED_INDICES:
            summary["indices"] = {
                output: {
                    key: dict(zip(self.parameters, values[row].tolist(), strict=True))
                    for key, values in self._get_index_arrays().items()
                }
                for row, output in enumerate(self.outputs)
            }
        return summary

    def build_sections(self, figures: bool = True) -> list[Section]:
        """Return the report's section, with its figures if `figures`."""
        ranked = sorted(self.parameters, key=lambda name: -self.scores[name]["first"])
        listed = ranked
        if len(ranked) > MAX_PLOTTED_PARAMETERS:
            listed = [name for name in ranked if name in self.selected]
        caption = "The largest indices, with 95 % margins" + (
            ", of those selected" if listed != ranked else ""
        )
        columns = ["Parameter", "First-order", "±", "Largest in", "Total", "±", "Threshold", "SVD-QR"]
        rows = [[name, *map(_format_cell, self.scores[name].values())] for name in listed]
        plots = self._plot_figures(ranked[:MAX_PLOTTED_PARAMETERS]) if figures and self.groups else {}
        return [Section("Sensitivity", self._describe_selection(), [Table(columns, rows, caption)], plots)]

    def _describe_selection(self) -> str:
        threshold_count = sum(score["by_threshold"] for score in self.scores.values())
        svd_qr_count = sum(score["by_svd_qr"] for score in self.scores.values())
        text = (
            f"{len(self.selected)} of {len(self.parameters)} parameters are selected: {threshold_count} for "
            f"a first-order index of at least {self.settings.threshold:g} in some output, and "
            f"{svd_qr_count} by SVD-QR of the total indices. The indices of {len(self.outputs):,} outputs "
            f"come from {self.source['rows']:,} solves, without measurement noise."
        )
        constant_count = int((~self.varying).sum())
        if constant_count:
            text += f" Outputs that are constant but for rounding ({constant_count:,}) select nothing."
        dropped_count = self.source["dropped_blocks"]
        if dropped_count:
            text += (
                f" Failed solves dropped {dropped_count:,} of {self.source['blocks'] + dropped_count:,} "
                "blocks, so the indices are biased towards the region of the prior in which solves succeed. "
                f"The most frequent failure: {next(iter(self.source['failures']))}."
            )
        return text

    def _plot_figures(self, names: list[str]) -> dict[str, Figure]:
        from eigentwin.methods.sensitivity.figures import plot_largest_indices, plot_total_indices

        groups = self.groups
        if self.varying.sum() <= MAX_PLOTTED_GROUPS:
            groups = {self.outputs[row]: np.array([row]) for row in np.flatnonzero(self.varying)}
        labels = list(groups)[:: math.ceil(len(groups) / MAX_PLOTTED_GROUPS)]
        columns = [self.parameters.index(name) for name in names]
        means = np.column_stack([self.indices.total[groups[label]].mean(axis=0)[columns] for label in labels])
        scores = {name: self.scores[name] for name in names}
        return {
            "The most influential parameters": plot_largest_indices(scores, self.settings.threshold),
            "Their total indices by output": plot_total_indices(means, names, labels),
        }

    def save(self, directory: Path) -> None:
        """Write a Parquet table with a row for each output and parameter."""
        output_index, parameter_index = np.indices(self.indices.first.shape, np.int32).reshape(2, -1)
        columns = {
            "output": pa.DictionaryArray.from_arrays(output_index, self.outputs),
            "parameter": pa.DictionaryArray.from_arrays(parameter_index, self.parameters),
            **{key: values.ravel() for key, values in self._get_index_arrays().items()},
            "varying": self.varying[output_index],
        }
        metadata = {"parameters": self.parameters, "layout": self.layout, "source": self.source}
        pq.write_table(pa.table(columns, metadata={"eigentwin": json.dumps(metadata)}), directory / FILE_NAME)

    @classmethod
    def load(cls, directory: Path, settings: Sensitivity) -> Analysis:
        """Read what `save` wrote. The selection follows from `settings`, and is not stored."""
        path = directory / FILE_NAME
        with pq.ParquetFile(path) as file:
            table = file.read([*INDEX_KEYS, "varying"])
        metadata = json.loads(table.schema.metadata[b"eigentwin"])
        shape = (-1, len(metadata["parameters"]))
        return cls(
            parameters=metadata["parameters"],
            layout={name: tuple(dimensions) for name, dimensions in metadata["layout"].items()},
            indices=SobolIndices(*(table[key].to_numpy().reshape(shape) for key in INDEX_KEYS)),
            varying=table["varying"].to_numpy().reshape(shape)[:, 0],
            source=metadata["source"],
            settings=settings,
            file=path,
        )


def _format_cell(value: Any) -> Any:
    if isinstance(value, bool):
        return "yes" if value else ""
    return round(value, 3) if isinstance(value, float) else value or ""
