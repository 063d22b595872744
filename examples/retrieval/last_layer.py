"""From texts to a sentence-transformers model whose last layer is a SearchAdapter.

The search is of Python's own library: a docstring's first line should find its function's code.
It needs sentence-transformers 6 and faiss, and writes the model to the folder code-search.
"""

import ast
import sysconfig
import tokenize
from pathlib import Path

import faiss
import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Router

import fastml


def described_functions(count: int) -> tuple[list[str], list[str]]:
    """Descriptions, and the code of each without its docstring, in a random order."""
    found = {}
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        with tokenize.open(path) as source:
            tree = ast.parse(source.read())
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef) and (text := ast.get_docstring(node)):
                node.body = node.body[1:]
                found[text.splitlines()[0]] = ast.unparse(node)
    descriptions = np.random.default_rng(0).permutation(list(found))[:count].tolist()
    return descriptions, [found[text] for text in descriptions]


questions, code = described_functions(1500)
model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
model.max_seq_length = 48
queries, documents = model.encode_query(questions), model.encode_document(code)  # of unit length
wanted, known, new = np.arange(len(code)), slice(1000), slice(1000, None)

index = faiss.IndexFlatIP(documents.shape[1])
index.add(documents)

adapter = fastml.SearchAdapter().fit(queries[known], wanted[known], documents=documents)
print(adapter.summary())

# Queries pass through the adapter's matrix. Documents do not, so the index stays as it is.
layer = Dense(
    *adapter.components_.shape[::-1],
    bias=False,
    activation_function=torch.nn.Identity(),
    init_weight=torch.tensor(adapter.components_),
)
model.append(Router.for_query_document([layer, Normalize()], [Normalize()]))
model.save("code-search")

served = SentenceTransformer("code-search")  # which needs no fastml
adapted = served.encode_query(questions[new])
np.testing.assert_allclose(adapted, adapter.transform(queries[new]), atol=1e-4)
np.testing.assert_allclose(served.encode_document(code[:10]), documents[:10], atol=1e-4)

for name, vectors in {"cosine": queries[new], "adapted": adapted}.items():
    ndcg = fastml.ranking_scores(vectors, documents, wanted[new])["ndcg"]
    first = np.mean(index.search(vectors, 1)[1][:, 0] == wanted[new])
    print(f"{name:8} nDCG@10 {ndcg:.3f}; faiss puts the right code first for {first:.0%}")
