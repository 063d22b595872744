"""What the learners that run a solver share: its settings, its progress and its record."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from fastml._core.notices import warn
from fastml._numerics.optimize.solvers import Lazy, Solution, Stopping
from fastml._numerics.parameters import BOOLEAN, CALLABLE, NON_NEGATIVE, NONE, SIZE, Rule
from fastml.base import Learner


class Iterative(Learner):
    """A learner that runs a solver."""

    parameter_rules: ClassVar[Mapping[str, Rule]] = {
        "max_iter": SIZE,
        "tol": NON_NEGATIVE,
        "warm_start": BOOLEAN,
        "callback": CALLABLE | NONE,
        "verbose": BOOLEAN | SIZE,
    }
    max_iter: int
    tol: float
    callback: Callable[[int, float], Any] | None
    verbose: bool | int
    _patience = 1.0  # see `Stopping`

    @contextmanager
    def _stopping(self) -> Iterator[Stopping]:
        """The user's rule for ending a solve, which also drives the progress bar."""
        bar = tqdm(desc=type(self).__name__, total=self.max_iter) if self.verbose else None

        def monitor(iteration: int, value: float, point: Lazy) -> bool:
            if bar is not None:
                if iteration == 1:  # a new pass
                    bar.reset()
                bar.set_postfix(objective=f"{value:.6g}", refresh=False)
                bar.update()
            # Only True stops: a callback may happen to return a count, as `write` does.
            answer = self.callback and self.callback(iteration, value)
            return answer is True or answer is np.True_

        try:
            yield Stopping(self.max_iter, self.tol, monitor, self._patience)
        finally:
            if bar is not None:
                bar.close()

    def _record(self, solution: Solution, exact_objective: float) -> None:
        """Set the solver's record, and warn if it did not converge."""
        self.objective_ = float(exact_objective)
        self.objective_history_ = np.array([*solution.history[:-1], exact_objective])
        self.n_iter_ = len(solution.history) - 1
        self.converged_ = solution.status == "converged"
        if not self.converged_:
            asked = solution.status == "stopped"
            reason = "its callback asked it to" if asked else "max_iter was reached"
            warn(
                f"{type(self).__name__} stopped after {self.n_iter_} iterations, before "
                f"converging, because {reason}.",
                ConvergenceWarning,
            )
