"""A target's column, as classes, real values or yes-or-no labels."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastml._cli.table import listed
from fastml._columns.ambiguity import AmbiguousCell, ambiguity_in, quoted
from fastml._columns.cells import Column, as_text, spellings
from fastml._columns.inference import as_numbers, as_plain_numbers, has_code_digits
from fastml._columns.notation import Notation
from fastml._typing import Array

_ANSWERS = {"yes": 1.0, "y": 1.0, "no": 0.0, "n": 0.0}
_FEW_CLASSES = 12  # among so few, 99 or -1 may be one more class, and no missing value
_NINES = re.compile(r"-?99+").fullmatch
_has_letter_or_digit = re.compile(r"\w").search


class Target(NamedTuple):
    """A column, and each row's number if it may be a regression target."""

    column: Column
    numbers: Array | None = None
    notes: tuple[str, ...] = ()

    def is_missing(self, is_regression: bool) -> Array:
        """Among numbered classes, a dash is missing and a word is one more class."""
        column = self.column
        if is_regression and self.numbers is not None:
            return np.isnan(self.numbers)
        if not column.is_categorical and (plain := column.plain_numbers(".")) is not None:
            return np.isnan(plain)
        is_label = np.zeros(len(column.cells), bool)
        is_label[column.filled] = True
        if self.numbers is not None:
            is_label &= [bool(_has_letter_or_digit(text)) for text in column.texts]
        return ~is_label[column.codes]

    @property
    def labels(self) -> Array:
        """Each row's class, as it is most often spelled."""
        return np.array(spellings(self.column), object)[self.column.codes]


def read_target(
    column: Column, notation: Notation, kind: str | None, needs_numbers: bool
) -> Target:
    """A target whose type may have been declared. One that `needs_numbers` has them."""
    if not kind and (plain := as_plain_numbers(0, column)):
        return Target(column, plain.values, plain.notes)
    if not column.filled:
        return Target(column)
    is_nominal = kind in ("level", "text") or column.is_categorical or has_code_digits(column)
    if is_nominal and not (needs_numbers or kind == "number"):
        return Target(column)
    found = None if column.kind == "M" else as_numbers(0, column, notation, kind == "number")
    if found is not None:
        return Target(column, found.values, found.notes)
    if not needs_numbers and kind != "number":
        return Target(column)
    if all(column.keys[at] in _ANSWERS for at in column.filled):
        return Target(
            column, column.spread(np.array([_ANSWERS[column.keys[at]] for at in column.filled]))
        )
    raise ambiguity_in(
        column,
        column.filled[0],
        "starts a column that holds neither numbers nor yes and no",
        "classes",
    )


def missing_value_codes(
    targets: Sequence[Target], declared: Collection[str], regress: bool
) -> Iterator[AmbiguousCell]:
    """The numbers that recur far from all others, as -200 or 9999 does for a missing value."""
    for column, numbers, _ in targets:
        if numbers is None or column.name in declared:
            continue
        values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
        if len(values) <= (3 if regress else _FEW_CLASSES):
            continue
        for at, rest in (0, values[1:]), (-1, values[:-1]):
            value = float(values[at])
            is_far = abs(rest / 2 - value / 2).min() > np.ptp(rest / 2)
            is_unlike = _NINES(as_text(value)) or (value < 0 <= rest[0] and value % 1 == 0)
            if counts[at] > 1 and is_far and is_unlike:
                problem = f"in {counts[at]:,} rows and far from the rest, may mark a missing value"
                row = int(np.argmax(numbers == value))
                yield AmbiguousCell(column.name, row, f"{quoted(value)}, {problem}", "mark")


def check_classes(name: str, labels: Array, are_numbers: bool) -> None:
    """Refuse labels that mostly occur once."""
    if 2 * (count := len(set(labels))) > len(labels):
        raise ValueError(
            f"Column {name!r} has {count} different values in {len(labels)} rows, like an "
            "identifier or a measurement. Give --target a column of class labels"
            f"{', or add --regress to predict real values' * are_numbers}."
        )


def as_classes(labels: Array, classes: Sequence[object]) -> Array:
    """Labels as a model's classes are spelled and typed: Python may have fitted numbers."""
    both = Column("", np.array([*map(as_text, classes), *labels], object))
    usual = np.array(spellings(both), object)[both.codes].tolist()
    known = dict(zip(usual, classes, strict=False))
    known |= {as_text(label): label for label in classes}
    matched = [
        known.get(label, known.get(own))
        for label, own in zip(labels, usual[len(classes) :], strict=True)
    ]
    for at, label in enumerate(labels):
        if matched[at] is None and isinstance(classes[0], str):
            matched[at] = label
        elif matched[at] is None:
            digits = both.keys[both.codes[len(classes) + at]]
            if isinstance(classes[0], bool) or not digits.removeprefix("-").isdecimal():
                raise ValueError(
                    f"The label {label!r} is not of the same kind as the model's classes, which "
                    f"are {listed(list(map(as_text, classes)))}."
                )
            matched[at] = int(digits)
    return np.array(matched, object if isinstance(classes[0], str) else None)
