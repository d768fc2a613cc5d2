"""The header of a function (data set 58): its type, its two degrees of freedom and its axes."""

import re
from typing import NamedTuple

from eigentwin.formats.uff.sets import DataSet

_STANDARD_DOFS = re.compile(r"(.{5}).{25} (.{10})(.{10})(.{4}) (.{10})(.{10})(.{4})\s*")
"""Record 6, in the format 2(I5,I10),2(1X,10A1,I10,I4)."""
_FREE_DOFS = r"\s*(\d+)(?:\s+\d+){{3}}\s+{name}(\d+)\s+(-?\d)\s+{name}(\d+)\s+(-?\d)\s*"
_INTEGER_FIELD = re.compile(r" *(-?\d+)?")
_NUMERIC_GROUPS = (1, 3, 4, 6, 7)


class Dof(NamedTuple):
    """direction: 1 to 6 for x to rz, negative against the axis, and 0 for a scalar."""

    entity: str
    node: int
    direction: int


class Axis(NamedTuple):
    """data_type: the standard's specific data type. `label` and `unit` are empty where the file has NONE."""

    data_type: int
    label: str
    unit: str


class FunctionHeader(NamedTuple):
    """function_type: the standard's code. numerator, denominator: the two parts of the ordinate."""

    id_lines: list[str]
    function_type: int
    response: Dof
    reference: Dof
    abscissa: Axis
    numerator: Axis
    denominator: Axis


def parse_function_header(data_set: DataSet) -> FunctionHeader:
    """Parse records 1 to 10.

    A record that is out of the standard's columns is split at spaces, if unambiguous.
    """
    match = _match_dofs(data_set)
    function_type, *numbers = (int(match[group].strip() or 0) for group in _NUMERIC_GROUPS)
    return FunctionHeader(
        list(map(strip_label, data_set.lines[:5])),
        function_type,
        Dof(strip_label(match[2] or ""), *numbers[:2]),
        Dof(strip_label(match[5] or ""), *numbers[2:]),
        *(_parse_axis(data_set, line) for line in data_set.lines[7:10]),
    )


def strip_label(text: str) -> str:
    """Return `text` without padding, or an empty string for the placeholder NONE."""
    return "" if text.strip().casefold() == "none" else text.strip()


def _match_dofs(data_set: DataSet) -> re.Match[str]:
    line = data_set.lines[5]
    match = _STANDARD_DOFS.fullmatch(line.ljust(80))
    if match and all(_INTEGER_FIELD.fullmatch(match[group]) for group in _NUMERIC_GROUPS):
        return match
    shortest, longest = (
        re.fullmatch(_FREE_DOFS.format(name=name), line[:200])
        for name in (r"(?:(\S.*?)\s+)??", r"(?:(\S.*)\s)?")
    )
    if not shortest or not longest or shortest.group(*_NUMERIC_GROUPS) != longest.group(*_NUMERIC_GROUPS):
        raise data_set.build_error(
            f"its nodes and directions are not in the standard's columns: '{line.strip()[:90]}'. "
            "Export it with names of at most 10 characters."
        )
    return shortest


def _parse_axis(data_set: DataSet, line: str) -> Axis:
    """Parse a record in the format I10,3I5,2(1X,20A1)."""
    labels = [line[25:46], line[46:]]
    if re.fullmatch(r"\S\S", line[45:47]):  # a word crosses the boundary between the two labels
        labels = re.split(r" {2,}", line[25:].strip())
    data_type = line[:10].strip() or "0"
    if len(labels) != 2 or not data_type.isdecimal():
        raise data_set.build_error(
            f"an axis is not in the standard's columns: '{line.strip()[:90]}'. "
            "Export it with labels of at most 20 characters."
        )
    return Axis(int(data_type), strip_label(labels[0]), strip_label(labels[1]).strip("[]"))
