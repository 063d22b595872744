"""The default learner."""

from sklearn.utils import check_random_state

from fastml._auto.mixture import fisher_mixture
from fastml._data.supervision import Labels, training_set
from fastml._maps.map import Map
from fastml._typing import Rows, Seed
from fastml.base import Transformer

_FEWEST_TARGETS = 3  # that a class should offer without a warning


class AutoMetric(Transformer):
    """The best metric that fastml can learn with no settings. Its recipe may improve.

    Parameters
    ----------
    random_state : int or RandomState, optional
        The seed.
    n_threads : int, optional
        By default, every core that the process may use.
    """

    random_state: Seed

    def __init__(self, *, random_state: Seed = None, n_threads: int | None = None) -> None:
        self._store_parameters(locals())

    def learn_map(self, X: Rows, y: Labels) -> Map:
        train = training_set(X, y, _FEWEST_TARGETS)
        return fisher_mixture(train, check_random_state(self.random_state))
