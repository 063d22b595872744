"""metric-learn's SCML and SCML_Supervised."""

from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from fastml._methods.scml.bases import checked_bases, local_discriminants
from fastml._methods.scml.loss import CompositionLoss
from fastml._numerics.parameters import ARRAY, COUNT, NON_NEGATIVE, NONE, one_of
from fastml._tasks.tuples import Triplets, as_quadruplets
from fastml._typing import Array, Seed, Table
from fastml.compat._fits import centred
from fastml.compat._priors import run
from fastml.compat._tuples import FromClasses, TripletLearner
from fastml.compat.constraints import Constraints

_TOL = 0.01  # in the terms of the other adapters' `tol`
_BASES_PER_FEATURE = 20  # as metric-learn's SCML_Supervised has


class _Solver:
    beta: float
    basis: Any
    n_basis: int | None
    random_state: Seed

    def _learn(self, X: Array, triplets: Triplets, named_basis: str) -> None:
        (one_of(named_basis) | ARRAY).check("basis", self.basis)
        (COUNT | NONE).check("n_basis", self.n_basis)
        NON_NEGATIVE.check("beta", self.beta)
        X, rng = centred(X), check_random_state(self.random_state)
        comparisons, d = as_quadruplets(triplets, rng), X.shape[1]
        if isinstance(self.basis, str):
            bases = local_discriminants(X, comparisons, self.n_basis or _BASES_PER_FEATURE * d, rng)
        else:
            bases = checked_bases("basis", self.basis, d)
        loss = CompositionLoss(X, comparisons, bases, self.beta)
        self.components_ = loss.map(loss.pruned(run(self, loss.steps(), _TOL)).point).T[::-1].copy()


class SCML(_Solver, TripletLearner):
    """metric-learn's SCML, from triplets. A named basis is that of `fastml.SCML`.

    Parameters
    ----------
    beta, basis, n_basis, max_iter, verbose, preprocessor, random_state
        As in metric-learn.
    gamma, output_iter, batch_size
        Of no effect: every step uses every triplet, and finds its own length.

    Attributes
    ----------
    components_, n_iter_, preprocessor_, n_features_in_
        As in metric-learn.
    """

    def __init__(
        self,
        beta: float = 1e-5,
        basis: Any = "triplet_diffs",
        n_basis: int | None = None,
        gamma: float = 5e-3,
        max_iter: int = 10000,
        output_iter: int = 500,
        batch_size: int = 10,
        verbose: bool = False,
        preprocessor: Any = None,
        random_state: Seed = None,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, triplets: ArrayLike) -> Self:
        """Learn from triplets (m, 3, n_features), or (m, 3) identifiers."""
        with self._fitting():
            rows, numbers = self._training_tuples(triplets)
            if isinstance(self.basis, str) and len(numbers) < rows.shape[1]:
                raise ValueError(
                    f"{len(numbers)} triplets are too few to give bases for {rows.shape[1]} "
                    "features. Pass an array as the basis, or use fastml.SCML."
                )
            self._learn(rows, Triplets(numbers), "triplet_diffs")
        return self


class SCML_Supervised(_Solver, FromClasses):
    """metric-learn's SCML, on each row's nearest classmates and nearest other rows.

    Parameters
    ----------
    k_genuine, k_impostor, beta, basis, n_basis, max_iter, verbose, preprocessor, random_state
        As in metric-learn.
    gamma, output_iter, batch_size
        Of no effect: every step uses every triplet, and finds its own length.

    Attributes
    ----------
    components_, n_iter_, preprocessor_, n_features_in_
        As in metric-learn.
    """

    k_genuine: int
    k_impostor: int

    def __init__(
        self,
        k_genuine: int = 3,
        k_impostor: int = 10,
        beta: float = 1e-5,
        basis: Any = "lda",
        n_basis: int | None = None,
        gamma: float = 5e-3,
        max_iter: int = 10000,
        output_iter: int = 500,
        batch_size: int = 10,
        verbose: bool = False,
        preprocessor: Any = None,
        random_state: Seed = None,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Table, y: ArrayLike) -> Self:
        """Learn from rows (n_samples, n_features), or identifiers, and their classes."""
        with self._fitting():
            rows, codes = self._labelled(X, y)
            found = Constraints(codes).generate_knntriplets(rows, self.k_genuine, self.k_impostor)
            self._learn(rows, Triplets(found), "lda")
        return self
