import numpy as np
import pandas as pd
import pytest
from catalogue import peak_megabytes
from scipy import sparse
from sklearn.metrics import ndcg_score

from fastml import ranking_scores
from fastml._numerics.search import corpus


def by_sorting(Q, D, grades, k):
    found = []
    for products, own in zip(Q @ D.T, grades, strict=True):
        if own.any():
            gains = own[np.argsort(-products, kind="stable")[:k]]
            dcg = [
                sum(g / np.log2(2 + at) for at, g in enumerate(each[:k]))
                for each in (gains, np.sort(own)[::-1])
            ]
            first = next((1 / (1 + at) for at, gain in enumerate(gains) if gain), 0)
            found.append([dcg[0] / dcg[1], np.count_nonzero(gains) / np.count_nonzero(own), first])
    return dict(zip(["ndcg", "recall", "mrr"], np.mean(found, axis=0), strict=True))


@pytest.fixture
def graded(rng):
    """Whole numbers, so that many products tie. Some queries are zero, or have no document."""
    Q, D = rng.integers(-2, 3, (40, 5)), rng.integers(-2, 3, (150, 5))
    grades = rng.integers(1, 4, (40, 150)) * (rng.random((40, 150)) < 0.08)
    Q[0], grades[1:4] = 0, 0
    return Q, D, grades


@pytest.mark.parametrize("k", [1, 10, 120, 1000])
@pytest.mark.parametrize("form", [np.float16, np.int8, np.float64, sparse.csr_array, pd.DataFrame])
def test_scores_are_those_of_a_full_sort(form, k, graded, monkeypatch):
    monkeypatch.setattr(corpus, "_BLOCK", 32)
    Q, D, grades = graded
    expected = pytest.approx(by_sorting(Q, D, grades, k))
    assert ranking_scores(form(Q), form(D), form(grades), k) == expected
    assert ranking_scores(Q, form(D), sparse.coo_matrix(grades), k) == expected
    assert ranking_scores(form(Q), D, grades, k) == expected


def test_ndcg_is_scikit_learns(rng):
    Q, D, grades = (
        rng.normal(size=(20, 6)),
        rng.normal(size=(50, 6)),
        rng.integers(4, size=(20, 50)),
    )
    assert ranking_scores(Q, D, grades)["ndcg"] == pytest.approx(ndcg_score(grades, Q @ D.T, k=10))


def test_one_document_for_each_query(graded):
    Q, D, _ = graded
    numbers = np.arange(-1, 39)
    assert ranking_scores(Q, D, numbers) == ranking_scores(Q, D, numbers[:, None] == np.arange(150))


@pytest.mark.parametrize("size", [2.0**-100, 2.0**100])
def test_the_scale_decides_nothing(size, graded):
    Q, D, grades = graded
    scaled = (np.float32(side * size) for side in (Q, D))
    assert ranking_scores(*scaled, grades) == ranking_scores(Q, D, grades)


def test_there_is_no_array_of_queries_by_documents(rng):
    Q, D = (rng.normal(size=(n, 4)).astype(np.float32) for n in (2500, 40_000))
    assert peak_megabytes(lambda: ranking_scores(Q, D, np.arange(2500))) < 60  # it would take 400


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"documents": np.ones((4, 3))}, "2 columns, but the documents have 3"),
        ({"documents": np.full((4, 2), np.nan)}, "documents contains NaN"),
        ({"queries": np.ones(2)}, "one vector in each row"),
        ({"relevance": np.ones((4, 3))}, r"must have shape \(3, 4\)"),
        ({"relevance": [0, 1]}, r"its shape is \(2,\)"),
        ({"relevance": [0, 1, 4]}, "names document 4"),
        ({"relevance": [0, 1, 0.5]}, "integers"),
        ({"relevance": ["a", "b", "c"]}, "integers"),
        ({"relevance": [[0], [1, 2], [3]]}, "unequal length"),
        ({"relevance": -np.ones((3, 4))}, "No query has a relevant document"),
        ({"relevance": np.full((3, 4), np.nan)}, "NaN"),
        ({"relevance": np.zeros((3, 4))}, "No query has a relevant document"),
        ({"k": 0}, "k must be"),
    ],
)
def test_bad_input_is_named(change, message):
    given = {"queries": np.ones((3, 2)), "documents": np.ones((4, 2)), "relevance": [0, 1, 2]}
    with pytest.raises((ValueError, TypeError), match=message):
        ranking_scores(**given | change)
