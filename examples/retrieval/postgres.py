"""Better queries for a table of PostgreSQL with pgvector, whose rows and index stay as they are.

`make pgvector` starts a server and runs this. It connects as libpq's variables say (PGHOST and
so on), and makes only a temporary table.
"""

import numpy as np
import psycopg
from pgvector.psycopg import register_vector
from sklearn.preprocessing import normalize

import fastml

# Stand-ins for embeddings: a query is its document, with much noise in a few directions.
rng = np.random.default_rng(0)
vectors = rng.normal(size=(3000, 64))
wanted = rng.integers(3000, size=600)
queries = vectors[wanted] + rng.normal(size=(600, 64)) * np.repeat([7, 0.7], [6, 58])
vectors, queries = (normalize(side).astype(np.float32) for side in (vectors, queries))
known, new = slice(400), slice(400, None)

# The operator is the one that the table's index was built for.
NEAREST = "SELECT id FROM documents ORDER BY embedding <=> %s LIMIT 10"

with psycopg.connect() as database:
    database.execute("CREATE EXTENSION IF NOT EXISTS vector")
    register_vector(database)
    database.execute("CREATE TEMP TABLE documents (id integer PRIMARY KEY, embedding vector(64))")
    database.cursor().executemany("INSERT INTO documents VALUES (%s, %s)", enumerate(vectors))

    # Learn from the table as it stands.
    rows = database.execute("SELECT embedding FROM documents ORDER BY id").fetchall()
    documents = np.array([embedding.to_numpy() for (embedding,) in rows])
    adapter = fastml.SearchAdapter().fit(queries[known], wanted[known], documents=documents)
    asked = {"cosine": queries[new], "adapted": adapter.transform(queries[new])}

    def recall(Q: np.ndarray) -> float:
        """The share of the new queries whose document the database finds among ten."""
        found = [database.execute(NEAREST, [query], prepare=False).fetchall() for query in Q]
        return np.mean([(own,) in ids for own, ids in zip(wanted[new], found, strict=True)])

    scanned = {name: recall(Q) for name, Q in asked.items()}
    database.execute("CREATE INDEX nearest ON documents USING hnsw (embedding vector_cosine_ops)")
    database.execute("SET enable_seqscan = off")  # so small a table might be scanned
    for name, Q in asked.items():
        assert scanned[name] == fastml.ranking_scores(Q, documents, wanted[new])["recall"]
        print(f"{name:8} recall@10: {scanned[name]:.3f} by a scan, {recall(Q):.3f} by HNSW")
    assert recall(asked["adapted"]) > scanned["cosine"] + 0.1
