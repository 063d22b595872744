"""One fit to a large mapped corpus, in a process of its own. It prints what it took, as JSON."""

import json
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil

import fastml
from bench.report import RESULTS

WIDTH, DOCUMENTS_A_QUERY, NEW_QUERIES = 384, 20, 1000
SPREADS = (np.arange(WIDTH, dtype=np.float32) + 10) ** -0.5  # much as embeddings' fall


def unit(X: np.ndarray) -> np.ndarray:
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def corpus_file(n_documents: int) -> Path:
    path = RESULTS / f"corpus-{n_documents}.npy"
    if not path.exists():
        RESULTS.mkdir(exist_ok=True)
        rng, partial = np.random.default_rng(0), path.with_suffix(".partial")
        rows = np.lib.format.open_memmap(partial, "w+", np.float32, (n_documents, WIDTH))
        for block in np.array_split(rows, 1 + n_documents // 20_000):
            block[:] = unit(rng.standard_normal(block.shape, np.float32) * SPREADS)
        rows.flush()
        partial.replace(path)
    return path


def measure(path: Path, reindex: bool) -> dict[str, float]:
    documents, rng = np.load(path, mmap_mode="r"), np.random.default_rng(1)
    n = len(documents) // DOCUMENTS_A_QUERY
    wanted = rng.integers(len(documents), size=n + NEW_QUERIES)
    noise = np.float32(np.where(np.arange(WIDTH) % 16, 2.6, 6) * SPREADS / np.linalg.norm(SPREADS))
    queries = unit(
        documents[wanted] + rng.standard_normal((len(wanted), WIDTH), np.float32) * noise
    )
    peak, done = 0, threading.Event()

    def watch() -> None:
        """The process's own memory, without the pages of files."""
        nonlocal peak
        while not done.wait(0.02):
            used = psutil.Process().memory_info()
            peak = max(peak, used.rss - getattr(used, "shared", 0))

    threading.Thread(target=watch, daemon=True).start()
    began, cpu = time.perf_counter(), time.process_time()
    adapter = fastml.SearchAdapter(reindex=reindex).fit(
        queries[:n], wanted[:n], documents=documents
    )
    took = {"seconds": time.perf_counter() - began, "cpu": time.process_time() - cpu}
    done.set()
    print(adapter.summary(), file=sys.stderr)
    before = fastml.ranking_scores(queries[n:], documents, wanted[n:])
    after = fastml.ranking_scores(adapter.transform(queries[n:]), adapter.documents_, wanted[n:])
    return took | {"gibibytes": peak / 2**30, "before": before["ndcg"], "after": after["ndcg"]}


if __name__ == "__main__":
    print(json.dumps(measure(Path(sys.argv[1]), sys.argv[2] == "True")))
