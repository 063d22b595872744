"""What Covariance, RCA and LFDA share."""

from collections.abc import Iterator
from typing import Any

from fastml._methods.fitting.guard import Guarded
from fastml._methods.fitting.scaled import Scaled
from fastml._methods.fitting.trials import Path, Trials
from fastml._methods.linear import starts
from fastml._methods.linear.frame import Frame
from fastml._model.maps.linear import LinearMap
from fastml._numerics.parameters import AUTO, COUNT, NONE, number
from fastml._numerics.scatter import leading
from fastml._typing import Array, Rows
from fastml.base import LinearLearner


class ClosedForm(Scaled, LinearLearner):
    """Learns L from shrunk scatter matrices, with no solver."""

    parameter_rules = {
        "n_components": COUNT | NONE,
        "shrinkage": AUTO | number(lambda value: 0 <= value <= 1, "from 0 to 1"),
    }
    n_components: int | None
    shrinkage: float | str

    def _axes(self, values: Array, groups: Array, shrinkage: float | None) -> tuple[Array, float]:
        """The axes for centred rows, best first, and the shrinkage, which is chosen if None."""
        raise NotImplementedError

    def _solve(self, X: Rows, groups: Array) -> LinearMap:
        count = starts.count_outputs(self.n_components, "auto", *X.shape)
        frame = Frame.of(X, standardize=self.standardize)
        given = None if isinstance(self.shrinkage, str) else float(self.shrinkage)
        axes, self.shrinkage_ = self._axes(frame.values, groups, given)
        return frame.to_map(leading(axes, count))


class GuardedClosedForm(Guarded, ClosedForm):
    """A supervised one, whose likeliest shrinkage may be too little for neighbours."""

    def _is_guarded(self) -> bool:
        return self.shrinkage == "auto"

    def _remedies(self, trials: Trials) -> Iterator[Path]:
        yield ({"shrinkage": value} for value in (0.99, 0.9, 0.5))

    def _plain_changes(self) -> dict[str, Any]:
        return {"shrinkage": 1.0}
