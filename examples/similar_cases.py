"""From a table to a service that answers "which past cases are most like this one?".

    pip install flask waitress pandas
    python examples/similar_cases.py              # starts the service, calls it, and stops it
    python examples/similar_cases.py --port 8000  # serves until you stop it

The model is in wines.fastml, which the first run makes. Its worker processes share one mapped copy.
Run one service for each such file. It has no passwords, so it listens on this machine alone.
"""

import argparse
import copy
import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from http.client import HTTPConnection
from multiprocessing.connection import wait
from pathlib import Path
from threading import Thread
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
import waitress
from flask import Flask, abort, request
from sklearn.datasets import load_wine
from werkzeug.exceptions import HTTPException

import fastml

MODEL, HOST = Path("wines.fastml"), "127.0.0.1"
LARGEST_REQUEST, LONGEST_TEXT, MOST_CASES = 16_000, 200, 100_000  # bytes, characters, rows
N_SIMILAR = 3


def wines() -> tuple[pd.DataFrame, pd.Series]:
    """Like most tables, this one has a column of words and some gaps."""
    table, cultivars = load_wine(return_X_y=True, as_frame=True)
    table["hue"] = pd.cut(table["hue"], 3, labels=["purple", "ruby", "garnet"]).astype(object)
    table.loc[::7, "proline"] = None
    return table, cultivars.map("cultivar {}".format)


def fit() -> None:
    """Learn from all but the first wine."""
    table, labels = wines()
    ids = [f"wine {number}" for number in table.index[1:]]
    fastml.MetricKNNClassifier().fit(table[1:], labels[1:], ids=ids).save(MODEL)


def latest() -> Any:
    """The model as any worker last saved it."""
    file = MODEL.stat()
    return opened((file.st_ino, file.st_mtime_ns, file.st_size))


@lru_cache(maxsize=1)
def opened(version: tuple[int, int, int]) -> Any:
    """Windows cannot replace a file that is mapped, so there each worker reads its own copy."""
    return fastml.load(MODEL, mmap=sys.platform != "win32")


def field(name: str) -> Any:
    """One field of the request's JSON."""
    body = request.get_json()
    if not isinstance(body, dict) or name not in body:
        abort(400, f"Send a JSON object with the field {name!r}.")
    return body[name]


def text(value: Any, name: str) -> str:
    """The value, if it is a short text."""
    if not (isinstance(value, str) and len(value) <= LONGEST_TEXT and value.isprintable()):
        abort(400, f"{name} must be a text of up to {LONGEST_TEXT} printable characters.")
    return value


def checked_case() -> dict[str, Any]:
    """The request's case. A null is a gap."""
    if not isinstance(case := field("case"), dict):
        abort(400, "A case must be a JSON object, with a field for each column.")
    for name, cell in case.items():
        if not isinstance(cell, int | float | None):
            text(cell, f"{name}, unless it is a number or null,")
    return case


def service(writing: Any) -> Flask:
    """One worker's application. All the workers share the lock for `writing`."""
    app = Flask(__name__)
    app.config.update(MAX_CONTENT_LENGTH=LARGEST_REQUEST, TRUSTED_HOSTS=[HOST, "localhost"])

    @contextmanager
    def edited() -> Iterator[Any]:
        """A copy to change. The change is on disk before any query can see it."""
        with writing:
            model = copy.copy(latest())
            yield model
            model.save(MODEL)

    @app.post("/similar")
    def similar() -> dict[str, Any]:
        """The likeliest class, how unusual the case is, and the nearest: of one class, if asked."""
        model, case, where = latest(), checked_case(), None
        ids, labels = model.ids_, model.targets_
        if "among" in request.get_json():
            where = labels == text(field("among"), "among")
        if not (k := min(N_SIMILAR, len(ids) if where is None else np.count_nonzero(where))):
            abort(404, "No case has that label.")
        (distances,), (found,) = model.kneighbors(case, k, where=where)
        cases = [
            {"id": ids[at], "label": labels[at], "distance": round(float(distance), 3)}
            for at, distance in zip(found, distances, strict=True)
        ]
        novelty = round(float(model.novelty(case)[0]), 3)
        return {"prediction": model.predict(case)[0], "novelty": novelty, "similar": cases}

    @app.post("/add")
    def add() -> dict[str, Any]:
        """Index a case, whose class may be new, in the place of any that has its id."""
        case, name, label = checked_case(), text(field("id"), "id"), text(field("label"), "label")
        with edited() as model:
            if model.add(case, label, ids=name).n_samples_fit_ > MOST_CASES:
                abort(409, f"The service holds its limit of {MOST_CASES:,} cases.")
        return {"cases": model.n_samples_fit_}

    @app.post("/remove")
    def remove() -> dict[str, Any]:
        """Erase a case, from the file too."""
        name = text(field("id"), "id")
        with edited() as model:
            model.remove(name)
        return {"cases": model.n_samples_fit_}

    def refuse(error: Exception) -> tuple[dict[str, Any], int | None]:
        if isinstance(error, HTTPException):
            return {"error": error.description}, error.code
        return {"error": str(error)}, 400

    # fastml raises ValueError for an unknown id or an unreadable cell, and json recurses.
    for kind in (HTTPException, ValueError, RecursionError):
        app.register_error_handler(kind, refuse)
    return app


def work(listener: socket.socket, writing: Any) -> None:
    """Waitress reads each request whole before a thread takes it, so a slow client holds none."""

    def end_with_parent() -> None:
        multiprocessing.parent_process().join()
        os._exit(0)

    Thread(target=end_with_parent, daemon=True).start()
    limits = {"max_request_body_size": LARGEST_REQUEST, "channel_timeout": 30}
    waitress.create_server(service(writing), sockets=[listener], **limits).run()


def serve(port: int, n_workers: int) -> None:
    """Workers take turns at one socket. If one dies, it may hold the lock, so all stop."""
    if not MODEL.exists():
        fit()
    context, listener = multiprocessing.get_context("spawn"), socket.create_server((HOST, port))
    shared = listener, context.Lock()
    workers = [context.Process(target=work, args=shared, daemon=True) for _ in range(n_workers)]
    for worker in workers:
        worker.start()
    print(f"Serving on http://{HOST}:{listener.getsockname()[1]}", flush=True)
    wait([worker.sentinel for worker in workers])
    sys.exit("A worker stopped.")


def call(port: int, path: str, **body: Any) -> None:
    """Post a request as a client would, and print the answer."""
    connection = HTTPConnection(HOST, port)
    connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
    with connection.getresponse() as response:
        print(path, response.status, json.dumps(json.load(response), indent=1))
    connection.close()


def demonstrate() -> None:
    """Look up the wine that the fit did not see, add it, find it, and remove it."""
    case = json.loads(wines()[0].iloc[0].to_json())
    name = f"wine {uuid4()}"
    command = [sys.executable, __file__, "--port", "0"]  # any free port
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stdout.readline().rpartition(":")[2])
            call(port, "/similar", case=case)
            call(port, "/add", case=case, id=name, label="cultivar 0")
            call(port, "/similar", case=case, among="cultivar 0")
            call(port, "/remove", id=name)
        finally:
            server.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve the wines most like a given one.")
    parser.add_argument("--port", type=int, help="keep serving on this port")
    parser.add_argument("--workers", type=int, default=2, help="processes (default: 2)")
    if (options := parser.parse_args()).port is None:
        demonstrate()
    else:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that the lock is cleared away
        serve(options.port, options.workers)
