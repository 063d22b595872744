"""What a fit did: shown as a progress bar while it runs, and kept for `summary()`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Self, TypeVar

from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

from fastml._model.stored import Stored

T = TypeVar("T")


@dataclass(eq=False, repr=False)
class Summary(Stored, tag="summary", fields=("lines",)):
    """What a fit read, left out, tried and chose. It prints as text, or as a table in a notebook.

    Attributes
    ----------
    lines : list of [str, str]
        Each is a topic and what is said of it.
    """

    lines: list[list[str]] = field(default_factory=list)

    def _with_topics_once(self) -> Iterator[tuple[str, str]]:
        for at, (topic, text) in enumerate(self.lines):
            yield "" if at and self.lines[at - 1][0] == topic else topic, text

    def __repr__(self) -> str:
        width = max((len(topic) for topic, _ in self.lines), default=0)
        return "\n".join(
            f"{topic:<{width}}  {''.join(c if c.isprintable() else repr(c)[1:-1] for c in text)}"
            for topic, text in self._with_topics_once()
        )

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align: left; white-space: pre-wrap">{1}</{0}>'.format
        rows = (
            f"<tr>{cell('th', escape(topic))}{cell('td', escape(text))}</tr>"
            for topic, text in self._with_topics_once()
        )
        return f"<table>{''.join(rows)}</table>"

    def check(self, n_inputs: int) -> None:
        """Raise ValueError unless every line is two texts."""
        if not all(list(map(type, line)) == [str, str] for line in self.lines):
            raise ValueError("its summary is not text")


class Summarized:
    """An estimator whose fit leaves a summary."""

    _summary_: Summary

    def summary(self) -> Summary:
        """Tell what the fit read, left out, tried and chose, with the held-out scores.

        Returns
        -------
        Summary
            It prints as text, and shows as a table in a notebook.
        """
        check_is_fitted(self)
        return Summary([list(line) for line in self._summary_.lines])


class Log:
    """Notes a fit's findings and, if it is verbose, shows its steps."""

    def __init__(self, verbose: bool | int, n_steps: int) -> None:
        self.summary = Summary()
        self._bar = tqdm(total=n_steps, unit="step") if verbose else None
        self._has_begun = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type | None, *details: object) -> None:
        if self._bar is not None:
            if failure is None:  # some steps are not always needed
                self._bar.update(self._bar.total - self._bar.n)
            self._bar.close()

    def step(self, name: str) -> None:
        """End the last step, and begin the next."""
        if self._bar is not None:
            self._bar.update(self._has_begun)
            self._bar.set_description(name)
            self._has_begun = True

    def steps(self, items: Sequence[T], name: str) -> Iterator[T]:
        """Each item, as a step that was not counted in advance."""
        if self._bar is not None:
            self._bar.total += len(items)
        for item in items:
            self.step(name)
            yield item

    def note(self, topic: str, text: str) -> None:
        """Add a line to the summary."""
        self.summary.lines.append([topic, text])


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "2,000 classes"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")
