import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from fastml import retrieval_scores


def by_definition(distances, y, query_labels):
    found = []
    for row, label in zip(distances, query_labels, strict=True):
        hits = (y == label)[np.argsort(row, kind="stable")[: np.isfinite(row).sum()]]
        if R := hits.sum():
            precisions = [hits[: rank + 1].mean() * hits[rank] for rank in range(R)]
            found.append([hits[0], hits[:R].mean(), np.mean(precisions)])
    names = "precision_at_1", "r_precision", "map_at_r"
    return pytest.approx(dict(zip(names, np.mean(found, axis=0), strict=True)))


@pytest.fixture
def rows(rng):
    """Classes of many sizes, one of them a lone row."""
    codes = np.append(rng.geometric(0.3, 199), 0)
    return rng.normal(size=(codes.max() + 1, 5))[codes] + rng.normal(size=(200, 5)), codes


@pytest.mark.parametrize("container", [np.asarray, np.float32, sparse.csr_array])
def test_rows_search_one_another(rows, container):
    Z, y = rows
    distances = cdist(Z, Z) + np.diag(np.full(200, np.inf))
    assert retrieval_scores(container(Z), y.astype(str)) == by_definition(distances, y, y)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("query_container", [np.asarray, sparse.csr_array])
def test_queries_search_the_rows(rows, container, query_container):
    Z, y = rows
    found = retrieval_scores(container(Z[:120]), y[:120], query_container(Z[120:]), y[120:])
    assert found == by_definition(cdist(Z[120:], Z[:120]), y[:120], y[120:])


def test_a_row_never_finds_itself_among_its_copies():
    assert retrieval_scores(np.zeros((4, 2)), [0, 1, 2, 2])["precision_at_1"] == 0


def test_memory_is_far_below_all_pairs(rng):
    Z, y = rng.normal(size=(8000, 2)), np.arange(8000) % 80
    tracemalloc.start()
    retrieval_scores(Z, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8000 * 8000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0], [1]], [0, 1]), "No query has a row"),
        (([[0], [1]], [0, 0], [[0]], ["0"]), "No query has a row"),
        (([[0], [1]], [0, 0], [[0]]), "both queries and query_labels"),
        (([[0], [1]], [0, 0], [[0, 1]], [0]), "queries has 2"),
        (([[0], [1]], [0, 0], [[np.nan]], [0]), "queries contains NaN"),
        (([[0], [1]], [0, 0, 0]), "Z and y must be equally long"),
        (([[0], [1]], [0.5, 0.5]), "not measurements"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        retrieval_scores(*arguments)
