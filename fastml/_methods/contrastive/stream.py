"""What a contrastive fit keeps between the batches of a stream."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from fastml._methods.contrastive.matches import Matches
from fastml._methods.contrastive.problem import ContrastiveProblem, ContrastiveSettings
from fastml._methods.linear.principal import Principal
from fastml._model.stored import Shape, Stored
from fastml._numerics.optimize.stochastic import Adam
from fastml._numerics.parameters import SIZE, number
from fastml._typing import Array, Rows

_RATE = 0.5  # of a whole fit's, since a stream's rate never falls to 0


@dataclass(eq=False)
class ContrastiveStream(
    Stored,
    tag="contrastive stream",
    fields=("mean", "factors", "weight", "n_steps", "origin", "moments"),
):
    """The rows' frame, the weight of the queries so far, and Adam's state once it has any."""

    mean: Annotated[Array, Shape("d")]
    factors: Annotated[Array, Shape("d")]
    weight: Annotated[float, number(lambda weight: weight >= 0, "from 0")] = 0.0
    n_steps: Annotated[int, SIZE] = 0
    origin: Annotated[Array | None, Shape("d", "k")] = None
    moments: Annotated[Array | None, Shape(2, "d", "k")] = None

    def frame(self, components: Array) -> Principal:
        """The stream's coordinates, with the map so far as their origin."""
        frame = Principal(self.mean, self.factors, origin=np.empty(0))
        return replace(frame, origin=frame.from_components(components))

    def after(
        self,
        X: Rows,
        matches: Matches,
        frame: Principal,
        settings: ContrastiveSettings,
        penalty: float,
    ) -> tuple["ContrastiveStream", ContrastiveProblem, Array]:
        """The next state, the batch's problem, and where one pass leads from the frame's origin."""
        start, seed = frame.origin.astype(np.float32), [settings.seed, self.n_steps]
        optimizer = Adam(start, seed, self.moments, self.n_steps)
        # The penalty pulls towards the map with which the stream began.
        frame = frame if self.origin is None else replace(frame, origin=self.origin)
        # The penalty is set against all the terms so far, of which this batch has a share.
        added = float(matches.weights.sum())
        share = added / (self.weight + added)
        problem = ContrastiveProblem.of(frame, X, matches, settings, penalty * share)
        n_steps = -(-len(matches) // problem.batch_size)
        rate = _RATE * problem.rate / frame.compression**0.5
        optimizer.run_on_stream(problem.sampled(), rate, n_steps)
        state = replace(
            self,
            weight=self.weight + added,
            n_steps=optimizer.n_steps,
            origin=frame.origin,
            moments=optimizer.moments,
        )
        return state, problem, optimizer.point

    def check(self, n_inputs: int) -> None:
        super().check(n_inputs)
        if (self.origin is None) != (self.moments is None):
            raise ValueError("its stream lacks its origin or its moments")
