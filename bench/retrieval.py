"""SearchAdapter beside the cosine and NUDGE."""

import io
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

import fastml
from bench.report import Table, remembered, remembered_rival
from bench.retrieval_sets import SETS, Search, load

FEW, DRAWS = 50, 5


def fitted(search: Search, **settings: Any) -> fastml.SearchAdapter:
    adapter = fastml.SearchAdapter(**settings)
    return adapter.fit(search.queries, search.grades, documents=search.documents)


def gain(search: Search, adapter: fastml.SearchAdapter) -> float:
    return search.gain(adapter.transform(search.new_queries), adapter.documents_)


def measure(search: Search) -> dict[str, float]:
    adapter = fitted(search)
    few = [gain(search, fitted(search.with_few(FEW, seed))) for seed in range(DRAWS)]
    return {
        "Cosine": search.ndcg(search.new_queries, search.documents),
        "`SearchAdapter()`": gain(search, adapter),
        "On unseen documents": gain(search.unseen(), adapter),
        f"From {FEW} queries": np.mean(few),
        "`reindex=True`": gain(search, fitted(search, reindex=True)),
        "In 64 dimensions": gain(search, fitted(search, n_components=64, reindex=True)),
    }


def answers(grades: sparse.csr_array) -> list[list[int]]:
    return [part.tolist() for part in np.split(grades.indices, grades.indptr[1:-1])]


def nudge_gain(search: Search) -> float:
    """NUDGE-N needs queries to validate on, and gets a fifth."""
    import nudge

    order = np.random.default_rng(0).permutation(len(search.queries))
    validation, training = (
        {"q_embs": search.queries[rows], "q_ans_indx": answers(search.grades[rows])}
        for rows in np.split(order, [len(order) // 5])
    )
    with redirect_stdout(io.StringIO()):
        moved = nudge.NUDGEN().finetune_embeddings(search.documents, training, validation)
    return search.gain(search.new_queries, moved)


def table(folder: Path) -> Table:
    sets = {name: load(folder, name) for name in SETS}
    found = pd.DataFrame([remembered(f"retrieval/{n}", measure, sets[n]) for n in SETS], SETS)
    found["NUDGE"] = [remembered_rival(f"nudge/{n}", nudge_gain, sets[n]) for n in SETS]
    found.loc["**Mean**"] = found.mean()
    return Table(["Set", *found], list(found.map("{:z.1f}".format).itertuples()))
