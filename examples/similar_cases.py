"""From a table to a service that answers "which past cases are most like this one?".

It fits and saves a model, serves it on this machine, and calls it as a client would.
"""

import json
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from typing import Any

import pandas as pd
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

import fastml

# 1. Once: learn the metric. Like most tables, this one has a text column and some gaps.
table, cultivars = load_wine(return_X_y=True, as_frame=True)
table["hue"] = pd.cut(table["hue"], 3, labels=["purple", "ruby", "garnet"]).astype(object)
table.loc[::7, "proline"] = None
past, new, labels, _ = train_test_split(table, cultivars.map("cultivar {}".format), random_state=0)
fastml.MetricKNNClassifier(random_state=0).fit(past, labels).save("wines.fastml")

# 2. The service: the model, and the id of each row that it indexes.
model = fastml.load("wines.fastml")
ids = [f"wine {number}" for number in past.index]


def as_row(case: dict[str, Any]) -> pd.DataFrame:
    """A case as a table of one row. A null is a gap."""
    return pd.DataFrame([{name: case[name] for name in model.feature_names_in_}])


def similar(request: dict[str, Any]) -> dict[str, Any]:
    """The likeliest class, and the three cases that are nearest."""
    row = as_row(request["case"])
    (distances,), (found,) = model.kneighbors(row, 3)
    return {
        "prediction": model.predict(row)[0],
        "similar": [
            {"id": ids[at], "label": model.targets_[at], "distance": round(float(distance), 3)}
            for at, distance in zip(found, distances, strict=True)
        ],
    }


def add(request: dict[str, Any]) -> dict[str, Any]:
    """Index one more case, which the next query can find. Its class may be new."""
    name = request["id"]
    model.add(as_row(request["case"]), [request["label"]])
    ids.append(name)
    return {"cases": len(ids)}


class Handler(BaseHTTPRequestHandler):
    """JSON in and out. HTTPServer takes one request at a time, as `add` needs."""

    def do_POST(self) -> None:
        try:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, answer = 200, {"/similar": similar, "/add": add}[self.path](request)
        except (KeyError, TypeError, ValueError) as error:
            status, answer = 400, {"error": repr(error)}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


# 3. A client.
def call(server: HTTPServer, path: str, **request: Any) -> Any:
    """Post a request, and print the answer."""
    connection = HTTPConnection(*server.server_address)
    connection.request("POST", path, json.dumps(request))
    with connection.getresponse() as response:
        answer = json.load(response)
    print(path, json.dumps(answer, indent=1))
    return answer


with HTTPServer(("127.0.0.1", 0), Handler) as server:
    Thread(target=server.serve_forever, daemon=True).start()
    case = json.loads(new.iloc[0].to_json()) | {"proline": None}
    call(server, "/similar", case=case)
    call(server, "/add", case=case, id="the new wine", label="a new cultivar")
    assert call(server, "/similar", case=case)["similar"][0]["id"] == "the new wine"
    server.shutdown()
