"""Sentence embeddings of the text sets, by all-MiniLM-L6-v2.

Making them needs huggingface_hub, tokenizers 1.0 or later, and onnxruntime.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from bench.data import Split
from bench.report import RESULTS

MODEL = "Xenova/all-MiniLM-L6-v2"
ROWS_A_CLASS = {"banking77": (50, 40), "clinc150": (30, 10)}  # for training, and for testing


def embed(texts: list[str]) -> np.ndarray:
    """The mean of each text's token vectors, at unit length."""
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Padding, Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.padding = Padding()  # to the longest text of a batch
    encode = tokenizer.compile().encode_batch
    session = InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    order, sums = np.argsort([len(text) for text in texts]), []  # like lengths need less padding
    for rows in np.array_split(order, 1 + len(texts) // 32):
        batch = encode([texts[row] for row in rows])
        ids = np.array([text.ids for text in batch], np.int64)
        mask = np.array([text.attention_mask for text in batch], np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        sums.append((session.run(None, inputs)[0] * mask[:, :, None]).sum(axis=1))
    vectors = np.vstack(sums)[np.argsort(order)]
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def texts(folder: Path, name: str) -> Split:
    """The first few texts of each class, and their classes."""
    train, test = (
        pd.read_csv(folder / "text" / f"{name}-{part}.csv").groupby("category").head(count)
        for part, count in zip(("train", "test"), ROWS_A_CLASS[name], strict=True)
    )
    classes = np.unique(train["category"])
    y, y_test = (np.searchsorted(classes, part["category"]) for part in (train, test))
    return Split(train["text"].to_numpy(), test["text"].to_numpy(), y, y_test)


def embeddings(folder: Path, name: str) -> Split:
    """The embeddings that come with the datasets, or else ones made here and kept."""
    path = folder / "text" / f"{name}-minilm.npz"
    if not path.exists() and not (path := RESULTS / path.name).exists():
        split = texts(folder, name)
        X, X_test = (embed(list(part)).astype(np.float16) for part in split[:2])
        RESULTS.mkdir(exist_ok=True)
        np.savez(path, X_train=X, X_test=X_test, y_train=split.y, y_test=split.y_test)
    with np.load(path) as stored:
        X, X_test = (stored[part].astype(np.float32) for part in ("X_train", "X_test"))
        return Split(X, X_test, stored["y_train"], stored["y_test"])
