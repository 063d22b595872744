"""A solver's rule for stopping, from the user's parameters."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from fastml._numerics.optimize.solvers import Lazy, Stopping

if TYPE_CHECKING:
    from fastml._methods.fitting.method import Method


@contextmanager
def stopping_rule(method: "Method") -> Iterator[Stopping]:
    """`max_iter` and `tol`, with a monitor that calls the callback and drives the progress bar."""
    bar = tqdm(desc=type(method).__name__, total=method.max_iter) if method.verbose else None

    def monitor(iteration: int, value: float, point: Lazy) -> bool:
        method._observe(iteration, point)
        if bar is not None:
            if iteration == 1:  # a new pass
                bar.reset()
            bar.set_postfix(objective=f"{value:.6g}", refresh=False)
            bar.update()
        # Only True stops: a callback may happen to return a count, as `write` does.
        answer = method.callback and method.callback(iteration, value)
        return answer is True or answer is np.True_

    try:
        yield Stopping(method.max_iter, method.tol, monitor, method._patience)
    finally:
        if bar is not None:
            bar.close()
