"""examples/similar_cases.py, as processes of their own on a port that it picks."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import psutil
import pytest
from sklearn.datasets import load_wine

SCRIPT = Path(__file__).parent.parent / "examples" / "similar_cases.py"
CASE = load_wine(as_frame=True).data.iloc[0].to_dict() | {"hue": "ruby", "proline": None}


@contextmanager
def running(folder):
    command = [sys.executable, SCRIPT, "--port", "0"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            address, _, port = server.stdout.readline().rpartition(":")
            assert address.endswith("//127.0.0.1")
            yield int(port), psutil.Process(server.pid)
        finally:
            server.kill()


def post(port, path, body, **headers):
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        text = body if isinstance(body, str) else json.dumps(body)
        connection.request("POST", path, text, {"Content-Type": "application/json"} | headers)
        response = connection.getresponse()
        is_json = response.getheader("Content-Type") == "application/json"
        return response.status, json.load(response) if is_json else None


def numbered(number):
    return {"case": CASE | {"alcohol": 12 + number / 7}, "id": f"new {number}", "label": "new"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("service")


@pytest.fixture(scope="module")
def server(folder):
    with running(folder) as server:
        yield server


@pytest.fixture
def port(server):
    return server[0]


@pytest.mark.slow
def test_cases_added_at_once_outlive_a_crash(tmp_path):
    with running(tmp_path) as (port, _), ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda number: post(port, "/add", numbered(number)), range(8)))
        assert sorted(answer["cases"] for _, answer in answers) == list(range(178, 186))
    with running(tmp_path) as (port, _):
        for number in range(8):
            nearest = post(port, "/similar", numbered(number))[1]["similar"][0]
            assert nearest == {"id": f"new {number}", "label": "new", "distance": 0}
        assert post(port, "/add", numbered(0)) == (200, {"cases": 185})  # in its own place


@pytest.mark.slow
@pytest.mark.skipif(not psutil.LINUX, reason="reads a process's mapped files")
def test_workers_map_one_file_and_see_each_others_edits(server, folder):
    port, parent = server
    workers = [each for each in parent.children() if "spawn_main" in " ".join(each.cmdline())]
    assert len(workers) == 2

    def ask(worker, path, body):
        (other,) = set(workers) - {worker}
        other.suspend()
        try:
            return post(port, path, body)
        finally:
            other.resume()

    case, file = numbered(20), folder / "wines.fastml"
    for writer, reader in workers, workers[::-1]:
        assert ask(writer, "/add", case) == (200, {"cases": 178})
        answer = ask(reader, "/similar", case | {"among": "new"})[1]
        assert answer["similar"] == [{"id": "new 20", "label": "new", "distance": 0}]
        assert str(file.resolve()) in {each.path for each in reader.memory_maps()}
        assert ask(reader, "/remove", case) == (200, {"cases": 177})
        assert ask(writer, "/similar", case | {"among": "new"})[0] == 404
        assert ask(writer, "/remove", case)[0] == 400
        assert b"new 20" not in file.read_bytes()
    assert post(port, "/similar", {"case": dict.fromkeys(CASE)})[1]["novelty"] == 1


def test_idle_connections_block_nobody(port):
    idle = [socket.create_connection(("127.0.0.1", port)) for _ in range(10)]
    idle[0].sendall(b"POST /similar HTTP/1.1\r\nContent-Length: 99\r\n\r\n{")
    assert post(port, "/similar", {"case": CASE})[1]["prediction"] == "cultivar 0"
    for connection in idle:
        connection.close()


def test_bad_requests_are_refused_and_change_nothing(port, folder):
    before, good = (folder / "wines.fastml").read_bytes(), numbered(0)
    cells = [[1], "1x4 9", "x" * 300, 10**400, float("inf")]
    bodies = ["{", "[" * 15_000, [], {}, good | {"case": {}}, good | {"label": 3}]
    for body in [*bodies, *(good | {"case": CASE | {"ash": cell}} for cell in cells)]:
        status, answer = post(port, "/add", body)
        assert (status, list(answer)) == (400, ["error"])
    assert post(port, "/add", "", **{"Content-Length": str(10**9)})[0] == 413
    assert post(port, "/add", good, **{"Content-Type": "text/plain"})[0] == 415
    assert (folder / "wines.fastml").read_bytes() == before


def test_a_case_that_cannot_be_saved_is_not_served(port, folder):
    (folder / "wines.fastml").chmod(0o444)
    assert post(port, "/add", numbered(1))[0] == 500
    (folder / "wines.fastml").chmod(0o644)
    assert post(port, "/similar", numbered(1))[1]["similar"][0]["distance"] > 0
