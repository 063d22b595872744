"""A matcher's summary: what it read, and which columns decide."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastml._matching.records.encoding import WHOLE_ROW, Encoding
from fastml._matching.records.evidence import Learned
from fastml._model.summary import counted
from fastml._tasks.tuples import Pairs

_WAYS = {
    "spelling": "spelling",
    "words": "words",
    "codes": "words with digits",
    "whole": "equal cells",
    "value": "equal values",
    "digits": "digits",
}


def described(
    names: Sequence[Any],
    sizes: list[int],
    pairs: Pairs,
    left_out: dict[int, str],
    encoding: Encoding,
    learned: Learned,
) -> Iterator[list[str]]:
    """Each line's topic and text."""
    rows = " and ".join(f"{size:,}" for size in sizes)
    yield ["Read", f"{rows} rows of {counted(len(names), 'column')}"]
    yield ["Known", f"{counted(len(pairs), 'pair')}, of which {pairs.similar.sum():,} match"]
    for at, reason in left_out.items():
        yield ["Left out", f"{names[at]!r}: {reason}"]
    labels = {f.position: f"{names[f.position]!r} ({f.type})" for f in encoding.fields}
    labels[WHOLE_ROW] = "all the text together"
    views = encoding.views
    positions = np.array([view.position for view in views])
    shares = {at: learned.shares[positions == at].sum() for at in dict.fromkeys(positions)}
    for at in sorted(shares, key=lambda at: -shares[at]):
        best = views[np.argmax(np.where(positions == at, learned.shares, -1))]
        how = f", most by {_WAYS.get(best.kind, 'nearness')}" * bool(shares[at] >= 0.005)
        yield ["Decides", f"{shares[at]:4.0%} {labels[at]}{how}"]
    if not np.isnan(learned.first_share):
        yield ["Held out", f"no rival came before {learned.first_share:.1%} of the matches"]
