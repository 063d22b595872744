"""Rules for what a parameter may be. Each class lists its own in `parameter_rules`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._numerics.checks import is_count, is_number


class Rule(NamedTuple):
    """What a parameter may be. ``first | second`` accepts what either does.

    Parameters
    ----------
    accepts : callable
        Whether a value passes.
    wording : str
        What passes, to complete "it must be ...".
    """

    accepts: Callable[[Any], bool]
    wording: str

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            lambda value: self.accepts(value) or other.accepts(value),
            f"{self.wording} or {other.wording}",
        )

    def check(self, name: str, value: Any) -> None:
        """Raise ValueError unless the value passes."""
        if not self.accepts(value):
            raise ValueError(f"{name} must be {self.wording}, not {value!r}.")


def one_of(*names: str) -> Rule:
    """One of some strings."""
    return Rule(
        lambda value: isinstance(value, str) and value in names, ", ".join(map(repr, names))
    )


def number(accepts: Callable[[float], bool], wording: str) -> Rule:
    """A finite number in some range."""
    return Rule(lambda value: is_number(value) and accepts(value), f"a number {wording}")


def list_of(rule: Rule) -> Rule:
    """A sequence, not empty, of values that pass a rule."""
    return Rule(
        lambda values: ARRAY.accepts(values) and len(values) > 0 and all(map(rule.accepts, values)),
        f"a list in which each is {rule.wording}",
    )


NONE = Rule(lambda value: value is None, "None")
AUTO = one_of("auto")
BOOLEAN = Rule(lambda value: isinstance(value, bool | np.bool_), "True, False")
CALLABLE = Rule(callable, "a callable")
COUNT = Rule(is_count, "a positive integer")
ARRAY = Rule(lambda value: isinstance(value, list | tuple) or hasattr(value, "shape"), "an array")
FINITE = Rule(is_number, "a finite number")
ABOVE_ZERO = number(lambda value: value > 0, "above 0")
# The bounds keep every product of parameters inside float32.
POSITIVE = number(lambda value: 1e-12 <= value <= 1e12, "from 1e-12 to 1e12")
NON_NEGATIVE = number(lambda value: 0 <= value <= 1e12, "from 0 to 1e12")
FRACTION = number(lambda value: 0 < value <= 1, "above 0 and at most 1")
SIZE = Rule(lambda value: is_count(value, least=0), "a non-negative integer")
