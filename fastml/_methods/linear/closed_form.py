"""What Covariance, RCA and LFDA share."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fastml._methods.fitting.guard import Path
from fastml._methods.fitting.method import Method
from fastml._methods.fitting.problem import Fit, Problem
from fastml._methods.fitting.trials import Trials
from fastml._methods.linear import starts
from fastml._model.maps.linear import LinearMap
from fastml._numerics.basis import Basis, with_fixed_signs
from fastml._numerics.parameters import AUTO, COUNT, NONE, number
from fastml._numerics.scatter import leading
from fastml._tasks.labels import Labels
from fastml._typing import Array, Rows
from fastml.base import LinearLearner


class ClosedForm(Method, LinearLearner):
    """Learns L from shrunk scatter matrices, with no solver."""

    parameter_rules = {
        "n_components": COUNT | NONE,
        "shrinkage": AUTO | number(lambda value: 0 <= value <= 1, "from 0 to 1"),
    }
    shrinkage: float | str

    def _axes(self, values: Array, groups: Array, shrinkage: float | None) -> tuple[Array, float]:
        """The axes for centred rows, best first, and the shrinkage, which is chosen if None."""
        raise NotImplementedError

    def _fit_axes(self, X: Rows, groups: Array) -> Fit:
        count = starts.count_outputs(self.n_components, "auto", *X.shape)
        basis = Basis.isometric(X, standardize=self.standardize)
        given = None if isinstance(self.shrinkage, str) else float(self.shrinkage)
        axes, shrinkage = self._axes(basis.values, groups, given)
        L = with_fixed_signs(basis.to_components(leading(axes, count)))
        return Fit(LinearMap(L), {"shrinkage_": shrinkage})

    def _is_guarded(self, problem: Problem) -> bool:
        return self.shrinkage == "auto"  # the likeliest may be too little for neighbours

    def _fallbacks(self, trials: Trials) -> Iterator[Path]:
        yield ({"shrinkage": value} for value in (0.99, 0.9, 0.5))

    def _plain_settings(self) -> dict[str, Any]:
        return {"shrinkage": 1.0}

    def _solve_plain(self, problem: Problem, plain: Any) -> Fit:
        fit = self._run(problem)
        return fit if isinstance(problem.y, Labels) else replace(fit, map=plain)
