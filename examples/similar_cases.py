"""From a table to a service that answers "which past cases are most like this one?".

    pip install flask waitress pandas
    python examples/similar_cases.py              # starts the service, calls it, and stops it
    python examples/similar_cases.py --port 8000  # serves until you stop it

The model is in wines.fastml, which the first run makes. Run one service for each such file. It
has no passwords, so it listens on this machine alone.
"""

import argparse
import copy
import json
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path
from threading import Lock
from typing import Any
from uuid import uuid4

import pandas as pd
import waitress
from flask import Flask, abort, request
from sklearn.datasets import load_wine
from werkzeug.exceptions import HTTPException

import fastml

MODEL, HOST = Path("wines.fastml"), "127.0.0.1"
LARGEST_REQUEST, LONGEST_TEXT, MOST_CASES = 16_000, 200, 100_000  # bytes, characters, rows


def wines() -> tuple[pd.DataFrame, pd.Series]:
    """Like most tables, this one has a column of words and some gaps."""
    table, cultivars = load_wine(return_X_y=True, as_frame=True)
    table["hue"] = pd.cut(table["hue"], 3, labels=["purple", "ruby", "garnet"]).astype(object)
    table.loc[::7, "proline"] = None
    return table, cultivars.map("cultivar {}".format)


def fit() -> None:
    """Learn from all but the first wine. An attribute whose name ends in _ is saved too."""
    table, labels = wines()
    model = fastml.MetricKNNClassifier().fit(table[1:], labels[1:])
    model.ids_ = [f"wine {number}" for number in table.index[1:]]
    model.save(MODEL)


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


def as_row(case: Any, columns: list[str]) -> pd.DataFrame:
    """A case as a table of one row. A null is a gap."""
    if not isinstance(case, dict) or case.keys() != set(columns):
        abort(400, f"A case must have exactly these fields: {', '.join(columns)}.")
    for name, cell in case.items():
        if not isinstance(cell, int | float | None):
            text(cell, f"{name}, unless it is a number or null,")
    return pd.DataFrame([case], columns=columns, dtype=object)


def service() -> Flask:
    """The application, for any WSGI server with one process and any number of threads."""
    app, latest, adding = Flask(__name__), fastml.load(MODEL), Lock()
    app.config.update(MAX_CONTENT_LENGTH=LARGEST_REQUEST, TRUSTED_HOSTS=[HOST, "localhost"])
    columns = list(latest.feature_names_in_)

    @app.post("/similar")
    def similar() -> dict[str, Any]:
        """The likeliest class, and the three cases that are nearest."""
        model, row = latest, as_row(field("case"), columns)
        (distances,), (found,) = model.kneighbors(row, 3)
        cases = [
            {"id": model.ids_[at], "label": label, "distance": round(float(distance), 3)}
            for at, label, distance in zip(found, model.targets_[found], distances, strict=True)
        ]
        return {"prediction": model.predict(row)[0], "similar": cases}

    @app.post("/add")
    def add() -> dict[str, Any]:
        """Index one more case, whose class may be new. It is on disk before anyone can find it."""
        nonlocal latest
        row = as_row(field("case"), columns)
        name, label = text(field("id"), "id"), text(field("label"), "label")
        with adding:
            if name in latest.ids_:
                abort(409, f"There is a case {name!r} already.")
            if len(latest.ids_) >= MOST_CASES:
                abort(409, f"The service holds its limit of {MOST_CASES:,} cases.")
            grown = copy.copy(latest).add(row, [label])
            grown.ids_ = [*latest.ids_, name]
            grown.save(MODEL)
            latest = grown
        return {"cases": len(grown.ids_)}

    def refuse(error: Exception) -> tuple[dict[str, Any], int | None]:
        if isinstance(error, HTTPException):
            return {"error": error.description}, error.code
        return {"error": str(error)}, 400

    # fastml raises ValueError for a cell that it cannot read, and json recurses into nested lists.
    for kind in (HTTPException, ValueError, RecursionError):
        app.register_error_handler(kind, refuse)
    return app


def serve(port: int) -> None:
    """Waitress reads each request whole before a thread takes it, so a slow client holds none."""
    if not MODEL.exists():
        fit()
    limits = {"max_request_body_size": LARGEST_REQUEST, "channel_timeout": 30}
    server = waitress.create_server(service(), host=HOST, port=port, **limits)
    print(f"Serving on http://{HOST}:{server.effective_port}", flush=True)
    server.run()


def call(port: int, path: str, **body: Any) -> None:
    """Post a request as a client would, and print the answer."""
    connection = HTTPConnection(HOST, port)
    connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
    with connection.getresponse() as response:
        print(path, response.status, json.dumps(json.load(response), indent=1))
    connection.close()


def demonstrate() -> None:
    """Look up the wine that the fit did not see, add it, and find it."""
    case = json.loads(wines()[0].iloc[0].to_json())
    command = [sys.executable, __file__, "--port", "0"]  # any free port
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stdout.readline().rpartition(":")[2])
            call(port, "/similar", case=case)
            call(port, "/add", case=case, id=f"wine {uuid4()}", label="cultivar 0")
            call(port, "/similar", case=case)
        finally:
            server.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve the wines most like a given one.")
    parser.add_argument("--port", type=int, help="keep serving on this port")
    if (port := parser.parse_args().port) is None:
        demonstrate()
    else:
        serve(port)
