"""Other packages on the same searches. They need the environment of bench/retrieval_rivals.txt."""

import io
from contextlib import redirect_stdout
from tempfile import TemporaryDirectory

import numpy as np
from scipy import sparse

import fastml
from bench.retrieval_sets import Search


def answers(grades: sparse.csr_array) -> list[list[int]]:
    return [part.tolist() for part in np.split(grades.indices, grades.indptr[1:-1])]


def llama_index(search: Search) -> float:
    """Its linear adapter's gain. A text is a row's number, and the encoder looks it up."""
    import torch
    from llama_index.core.embeddings import MockEmbedding
    from llama_index.finetuning import EmbeddingAdapterFinetuneEngine, EmbeddingQAFinetuneDataset

    queries = np.vstack([search.queries, search.new_queries])

    class Stored(MockEmbedding):
        def _get_query_embedding(self, query: str) -> list[float]:
            return queries[int(query)].tolist()

        def _get_text_embedding(self, text: str) -> list[float]:
            return search.documents[int(text)].tolist()

    torch.manual_seed(0)
    relevant = answers(search.grades)
    # It batches the queries in their order, which here would put like ones together.
    order = np.random.default_rng(0).permutation(len(relevant))
    dataset = EmbeddingQAFinetuneDataset(
        queries={str(at): str(at) for at in order},
        corpus={str(at): str(at) for at in range(len(search.documents))},
        relevant_docs={str(at): list(map(str, relevant[at])) for at in order},
    )
    with TemporaryDirectory() as folder:
        width = queries.shape[1]
        engine = EmbeddingAdapterFinetuneEngine(
            dataset, Stored(width), dim=width, model_output_path=folder, show_progress_bar=False
        )
        engine.finetune()
        model = engine.get_finetuned_model()
    adapted = [model.get_query_embedding(str(at)) for at in range(len(relevant), len(queries))]
    return search.gain(np.array(adapted), search.documents)


def nudge(search: Search, variant: str) -> float:
    """nudge-ft's gain. It needs queries to validate on, and gets a fifth."""
    import nudge

    order = np.random.default_rng(0).permutation(len(search.queries))
    validation, training = (
        {"q_embs": search.queries[rows], "q_ans_indx": answers(search.grades[rows])}
        for rows in np.split(order, [len(order) // 5])
    )
    with redirect_stdout(io.StringIO()):
        moved = getattr(nudge, variant)().finetune_embeddings(
            search.documents, training, validation
        )
    return search.gain(search.new_queries, moved)


def trec_difference(search: Search) -> float:
    """The largest difference between `ranking_scores` and pytrec_eval, with grades of 1 to 3."""
    import pytrec_eval

    rng, grades = np.random.default_rng(0), search.new_grades.copy()
    grades.data = rng.integers(1, 4, grades.nnz)
    Q, D = search.new_queries.astype(float), search.documents.astype(float)
    # trec_eval breaks a tie by the greater name, and fastml by the earlier row.
    names = np.array([f"{len(D) - at:09}" for at in range(len(D))])
    truth = {
        str(at): {names[j]: int(grades[at, j]) for j in relevant}
        for at, relevant in enumerate(answers(grades))
    }
    products, differences = np.array([(D * query).sum(axis=1) for query in Q]), []
    for k in (1, 10, 100):
        measures = {"ndcg": f"ndcg_cut_{k}", "recall": f"recall_{k}", "mrr": "recip_rank"}
        run = {
            str(at): {names[j]: float(row[j]) for j in np.argsort(-row, kind="stable")[:k]}
            for at, row in enumerate(products)
        }
        theirs = pytrec_eval.RelevanceEvaluator(truth, set(measures.values())).evaluate(run)
        for name, ours in fastml.ranking_scores(Q, D, grades, k).items():
            differences.append(ours - np.mean([each[measures[name]] for each in theirs.values()]))
    return float(np.abs(differences).max())
