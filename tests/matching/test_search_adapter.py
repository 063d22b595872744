import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from catalogue import peak_megabytes
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import log_softmax
from sklearn import config_context
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import Normalizer, normalize

import fastml
from fastml import SearchAdapter, ranking_scores
from fastml._matching.adapter import frame, problem
from fastml._matching.adapter.moves import Moves
from fastml._numerics.search import corpus
from fastml._numerics.search.corpus import Corpus


def styled(rng, n=400, width=24, style=4):
    """Query i is document i, but for much noise along four directions of style."""
    D = rng.normal(size=(n + 100, width))
    Q = D[:n] + rng.normal(size=(n, width)) * np.repeat([style, 0.4], [4, width - 4])
    return normalize(Q).astype(np.float32), normalize(D).astype(np.float32)


def gain(adapter, Q, D, wanted=None, n_known=200):
    wanted = np.arange(len(Q)) if wanted is None else wanted
    adapter.fit(Q[:n_known], wanted[:n_known], documents=D)
    after = ranking_scores(adapter.transform(Q[n_known:]), adapter.documents_, wanted[n_known:])
    return after["ndcg"] - ranking_scores(Q[n_known:], D, wanted[n_known:])["ndcg"]


@pytest.fixture(params=[{}, {"reindex": True}, {"reindex": True, "n_components": 20}], ids=str)
def adapter(request):
    return SearchAdapter(**request.param)


@pytest.mark.parametrize("n_axes", [6, 4])
@pytest.mark.parametrize("maps_documents", [False, True])
def test_the_loss_is_the_cross_entropy_of_the_maps(maps_documents, n_axes, rng, monkeypatch):
    monkeypatch.setattr(frame, "_MOST_AXES", n_axes)
    Q, D = frame.directions(rng.normal(size=(20, 6)) + 1), rng.normal(size=(15, 6)) + 1
    grades = (
        rng.integers(3, size=(20, 15)) * (rng.random((20, 15)) < 0.3)
        + np.eye(15)[np.arange(20) % 15]
    )
    space = frame.AdapterFrame.of(Q, D, maps_documents)
    dealt = problem.batches(space, Q, sparse.csr_array(grades), Corpus(D), 100, 0)
    fit = problem.AdapterProblem(space, list(dealt))

    def loss(variables):
        maps = space.maps(variables)
        indexed = maps.documents.transform(D) / (1 if maps_documents else space.unit * space.length)
        logits = maps.queries.transform(Q.astype(float)) @ indexed.T / problem.TEMPERATURE
        return -(log_softmax(logits, axis=1) * normalize(grades, "l1")).sum()

    at, along = np.float32(0.1 * rng.normal(size=(2, *space.origin.shape)))
    value, gradient = fit.loss(at)
    assert value == pytest.approx(loss(at), rel=1e-4)
    slope = (loss(at + 0.01 * along) - loss(at - 0.01 * along)) / 0.02
    assert (gradient * along).sum() == pytest.approx(slope, rel=5e-3)


def test_new_queries_gain_about_what_was_promised(adapter, rng):
    found, scores = gain(adapter, *styled(rng)), adapter.validation_scores_
    assert found > 0.3
    assert scores["chosen"] > 0.95
    assert scores["chosen"] - scores["plain"] == pytest.approx(found, abs=0.1)
    assert "mapped queries" in str(adapter.summary())


@pytest.mark.parametrize("reindex", [False, True])
def test_queries_in_another_basis_are_turned_back(reindex, rng):
    D = normalize(rng.normal(size=(500, 16)))
    Q = (D + 0.03 * rng.normal(size=D.shape)) @ np.linalg.qr(rng.normal(size=(16, 16)))[0]
    assert gain(SearchAdapter(reindex=reindex), Q, D, n_known=300) > 0.9


@pytest.mark.parametrize("reindex", [False, True])
def test_a_search_that_cannot_be_bettered_is_not_harmed(reindex, rng):
    D = normalize(rng.normal(size=(600, 48)))
    Q = D + 0.35 * rng.normal(size=D.shape)
    assert gain(SearchAdapter(reindex=reindex), Q, D, n_known=50) > -0.01
    shuffled = SearchAdapter(reindex=reindex).fit(Q[:200], rng.permutation(200), documents=D)
    assert shuffled.validation_scores_["chosen"] < 0.05


@pytest.mark.parametrize("reindex", [False, True])
def test_documents_whose_lengths_matter_keep_them(reindex, rng):
    D, meant = (
        rng.normal(size=(300, 12)) * rng.uniform(0.2, 3, (300, 1)),
        rng.normal(size=(700, 12)),
    )
    Q = meant * np.geomspace(0.2, 5, 12)
    adapter = SearchAdapter(reindex=reindex)
    assert gain(adapter, Q, D, (meant @ D.T).argmax(axis=1), 500) > 0.2
    assert adapter.validation_scores_["chosen"] > 0.85


def test_documents_move_to_queries_that_no_matrix_could_reach(rng):
    D, wanted = normalize(rng.normal(size=(120, 16))), np.arange(900) % 100
    Q = (D + 0.25 * rng.normal(size=D.shape))[wanted] + 0.15 * rng.normal(size=(900, 16))
    adapter = SearchAdapter(reindex=True)
    assert gain(adapter, Q, D, wanted, 600) > 0.05 + gain(SearchAdapter(), Q, D, wanted, 600)
    moved = np.abs(adapter.documents_ - adapter.transform_documents(D)).max(axis=1) > 1e-6
    assert_array_equal(moved, np.arange(120) < 100)


def test_a_document_turns_by_the_angle_and_never_past_its_queries():
    D = np.array([[2.0, 0], [1, 0], [1, 0], [0, 0], [0, 3]])
    Q = np.array([[0.0, 1], [np.cos(0.1), np.sin(0.1)], [1, 0], [1, 0]])
    moved = Moves.of(Corpus(D), Q, sparse.csr_array(np.eye(4, 5))).by(0.5).gathered()
    assert_allclose(moved, [[2 * np.cos(0.5), 2 * np.sin(0.5)], Q[1], *D[2:]])


def test_an_existing_index_serves(rng):
    Q, D = styled(rng)
    index = pytest.importorskip("faiss").IndexFlatIP(24)
    index.add(D)
    adapter = SearchAdapter().fit(Q[:200], np.arange(200), documents=D)
    assert np.shares_memory(adapter.documents_, D)
    assert_array_equal(adapter.transform_documents(D), D)
    assert_allclose(adapter.transform(Q), normalize(Q @ adapter.components_.T), atol=1e-6)
    first = [index.search(each[200:], 1)[1][:, 0] for each in (Q, adapter.transform(Q))]
    before, after = np.mean(first == np.arange(200, 400), axis=1)
    assert after > before + 0.4


def test_repeated_queries_do_not_flatter_the_score(rng):
    Q, D = rng.normal(size=(40, 64)).repeat(5, axis=0), rng.normal(size=(200, 64))
    adapter = SearchAdapter(reindex=True).fit(Q, np.arange(40).repeat(5), documents=D)
    assert adapter.validation_scores_["chosen"] < 0.15


def test_higher_grades_come_first(rng):
    D = normalize(rng.normal(size=(600, 16)))
    Q = np.hstack([D[:300, :8], D[300:, 8:]])  # half of each of two documents
    for high, low in ((0, 300), (300, 0)):
        grades = 9 * np.eye(300, 600, high) + np.eye(300, 600, low)
        Z = SearchAdapter().fit(Q[:200], grades[:200], documents=D).transform(Q[200:])
        better, worse = ((Z * D[at + 200 : at + 300]).sum(axis=1) for at in (high, low))
        assert np.mean(better > worse) > 0.7


def test_what_should_not_matter_does_not(adapter, rng):
    Q, D = styled(rng, 200)
    wanted = np.arange(200)
    expected = adapter.fit(Q, wanted, documents=D).transform(Q) @ adapter.documents_.T
    order, lengths = rng.permutation(200), 2.0 ** rng.integers(-20, 20, (200, 1))
    for queries, relevance, documents in [
        (Q[order], wanted[order], D),
        (np.vstack([Q, Q + 1]), np.append(wanted, [-1] * 200), D),
        (np.float32(Q * lengths), sparse.eye(200, 300), D * np.float32(2.0**60)),
        (Q.tolist(), np.eye(200, 300, dtype=bool), pd.DataFrame(D)),
    ]:
        adapter.set_params(n_threads=2).fit(queries, relevance, documents=documents)
        assert_allclose(adapter.transform(Q) @ normalize(adapter.documents_).T, expected, atol=2e-3)


def test_a_mapped_float16_corpus_is_read_in_blocks(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "_BLOCK", 1024)
    Q, D = styled(rng, 60, 64, style=8)
    np.save(
        tmp_path / "D.npy", np.vstack([D, normalize(rng.normal(size=(60_000, 64)))]).astype("f2")
    )
    D, adapter = np.load(tmp_path / "D.npy", mmap_mode="r"), SearchAdapter()
    peak = peak_megabytes(lambda: adapter.fit(Q.astype("f2"), np.arange(60), documents=D))
    assert peak < 12  # in float32 the corpus takes 15
    assert adapter.transform(Q.astype("f2")).dtype == np.float32
    assert adapter.validation_scores_["chosen"] > adapter.validation_scores_["plain"] + 0.1


@pytest.mark.parametrize(
    ("Q", "D", "wanted"),
    [
        ([[1, 2]], [[1, 0], [0, 1]], [1]),
        ([[1, 2], [2, 1]], [[1, 0]], [0, 0]),
        ([[1], [2], [-1], [-3]], [[1], [-1]], [0, 0, 1, 1]),
        (np.zeros((9, 3)), np.zeros((9, 3)), range(9)),
        (np.eye(9, 3), np.ones((9, 3)), range(9)),
        (np.eye(9, 3), np.eye(9, 3)[::-1] * 1e200, range(9)),
        (np.eye(3, 40), np.eye(5, 40), np.ones((3, 5))),
    ],
)
@pytest.mark.parametrize("settings", [{}, {"reindex": True}, {"reindex": True, "n_components": 1}])
def test_degenerate_input(Q, D, wanted, settings):
    adapter = SearchAdapter(**settings).fit(Q, wanted, documents=D)
    assert np.isfinite(adapter.transform(Q)).all()
    assert np.isfinite(adapter.documents_).all()
    assert adapter.documents_.shape == (len(D), adapter.transform(Q).shape[1])


def test_bad_input_is_named_and_the_earlier_fit_stays(rng):
    Q, D = styled(rng, 40)
    wanted = np.arange(40)
    with pytest.raises(NotFittedError):
        SearchAdapter().transform(Q)
    with pytest.raises(ValueError, match="needs reindex=True"):
        SearchAdapter(8).fit(Q, wanted, documents=D)
    with pytest.raises(ValueError, match="more than the 24 features"):
        SearchAdapter(25, reindex=True).fit(Q, wanted, documents=D)
    adapter = SearchAdapter().fit(Q, wanted, documents=D)
    before = adapter.transform(Q)
    for given, documents, message in [
        ((Q, wanted), D[:, :5], "24 columns, but the documents have 5"),
        ((Q, wanted[1:]), D, "relevance must have shape"),
        ((Q, wanted), sparse.csr_array(D), "dense embeddings"),
        ((Q * np.nan, wanted), D, "queries contains NaN"),
        ((np.ones((1, 9000)), [0]), np.ones((1, 9000)), "at most 8,192 columns"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            adapter.fit(*given, documents=documents)
    assert_array_equal(adapter.transform(Q), before)
    for method in (adapter.transform, adapter.transform_documents):
        with pytest.raises(ValueError, match="has 5"):
            method(Q[:, :5])
        with pytest.raises(ValueError, match="one vector in each row"):
            method(Q[0])


def test_saving_and_onnx(adapter, rng, tmp_path):
    Q, D = styled(rng, 100)
    path = tmp_path / "adapter"
    adapter.fit(Q, np.arange(100), documents=D).save(path)
    for loaded in (fastml.load(path), pickle.loads(pickle.dumps(adapter))):
        assert_array_equal(loaded.transform(Q), adapter.transform(Q))
        assert_array_equal(loaded.transform_documents(D), adapter.transform_documents(D))
        assert_array_equal(loaded.documents_, adapter.documents_)
        assert str(loaded.summary()) == str(adapter.summary())
    adapter.documents_ = D[:, :3]
    adapter.save(path)
    with pytest.raises(ValueError, match="documents do not match"):
        fastml.load(path)
    del adapter.documents_
    adapter.save(path)
    for method in ("transform", "transform_documents"):
        fastml.load(path).to_onnx(tmp_path / "graph", documents=method != "transform")
        (found,) = onnxruntime.InferenceSession(tmp_path / "graph").run(["Z"], {"X": Q})
        assert_allclose(found, getattr(adapter, method)(Q), atol=1e-5)


def test_compare_ranks_the_whole_corpus(rng):
    Q, D = styled(rng, 150)
    wanted = np.arange(150)
    methods = {"cosine": Normalizer(), "adapter": SearchAdapter(), "pairs": fastml.RCA()}
    found = fastml.compare(methods, Q, wanted, documents=D, cv=3, n_repeats=1)
    assert found.scores[0].mean() == pytest.approx(ranking_scores(Q, D, wanted)["ndcg"])
    assert list(found.outcomes[1:, 0]) == [1, 1]
    assert "ndcg" in str(found)
    split = [(wanted[:100], wanted[100:])]
    found = fastml.compare(
        [Normalizer()], Q, np.eye(150, 250), documents=D, cv=split, scoring="mrr"
    )
    assert found.scores[0, 0] == ranking_scores(Q[100:], D, wanted[100:])["mrr"]
    with pytest.raises(ValueError, match="pass documents"):
        fastml.compare(methods, Q, wanted)
    with pytest.raises(ValueError, match="scoring must be one of ndcg"):
        fastml.compare(methods, Q, wanted, documents=D, scoring="accuracy")
    with pytest.raises(TypeError, match="does not learn from pairs"):
        fastml.compare([fastml.NCA()], Q, wanted, documents=D)


def test_near_copies_of_queries_do_not_flatter_the_score(rng):
    documents = rng.normal(size=(600, 48))
    wanted = np.arange(120).repeat(3)
    queries = (documents[:120] + 3 * rng.normal(size=(120, 48)))[wanted]
    queries += 0.3 * rng.normal(size=queries.shape)
    adapter = SearchAdapter(reindex=True).fit(queries, wanted, documents=normalize(documents))
    assert adapter.validation_scores_["chosen"] < adapter.validation_scores_["plain"] + 0.05


def test_it_follows_set_output_and_compare_does_not_mind(rng):
    documents = rng.normal(size=(60, 6))
    queries, wanted = documents + rng.normal(size=(60, 6)), np.arange(60)
    adapter = SearchAdapter().set_output(transform="pandas")
    frame = adapter.fit(queries, wanted, documents=documents).transform(queries)
    assert frame.columns[0] == "searchadapter0"
    methods, options = [SearchAdapter(), fastml.ContrastiveMetric()], {"cv": 2, "n_repeats": 1}
    usual = fastml.compare(methods, queries, wanted, documents=documents, **options)
    with config_context(transform_output="polars"):
        framed = fastml.compare(methods, queries, wanted, documents=documents, **options)
    assert_array_equal(framed.scores, usual.scores)


def test_a_corpus_that_cross_validation_has_split_is_named(rng):
    documents = rng.normal(size=(30, 4))
    options = {"params": {"documents": documents}, "error_score": "raise"}
    with pytest.raises(ValueError, match=r"use fastml\.compare"):
        cross_val_score(
            SearchAdapter(), documents, np.arange(30), scoring=lambda *_: 0, cv=3, **options
        )


def test_a_negative_grade_is_not_relevant(rng):
    queries, documents = rng.normal(size=(2, 9, 4))
    grades = rng.integers(-1, 3, (9, 9))
    scores = [fastml.ranking_scores(queries, documents, g, k=3) for g in (grades, grades.clip(0))]
    assert scores[0] == scores[1]
