"""Load and use altered copies of the saved fixtures, with checksums that still match.

Run `python tests/fuzz/models.py format_3`, or an earlier format. It needs Linux.
"""

import json
import zipfile
from contextlib import suppress
from copy import deepcopy
from functools import cache, partial
from io import BytesIO
from pathlib import Path

import campaign
import numpy as np
import pandas as pd
from campaign import pick
from scipy import sparse

import fastml
from fastml._model.storage import archive
from fastml._registry import ESTIMATORS

FIXTURES = Path(__file__).parent.parent / "storage"
ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 2, 3, 2**31, 2**63, 10**400, 0.5, 2.0, -0.0, 1e308, 5e-324),
    *(np.nan, np.inf, "", "auto", "fisher", "chi2", "sqeuclidean", "uniform", "precomputed"),
    *([], {}, [None], [1.0], [[1.0]], {"tuple": []}, {"dict": {}}, {"objects": ["a", None]}),
    *({"objects": []}, {"objects": [["a"], ["b"]]}, {"items": [[1, 2]]}, {"frozen": None}),
    {"tag": "identity", "fields": {"width": 4}},
]
TYPES = ["f2", "f4", "f8", ">f8", "g", "i1", "i4", "i8", "u8", "?", "U3", "S3", "M8[s]", "m8[s]"]


@cache
def fixtures(folder):
    """Each model's name, contents, and rows that it takes."""
    found, known = [], json.loads((FIXTURES / folder / "expected.json").read_text())
    for path in sorted((FIXTURES / folder).glob("*.fastml")):
        about = known.get(path.stem, known)
        columns = about.get("columns")
        X = pd.DataFrame(about["queries"], columns=columns) if columns else about["queries"]
        with path.open("rb") as stream:
            contents = archive.read(stream)
        found += [(path.stem, contents, X)] * (1 + len(contents.arrays) // 4)
    return found


def places(tree):
    """Each container in a tree, with each of its keys."""
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            yield from places(tree[key])


def altered_array(rng, array):
    def with_cell(value):
        changed = array.copy()
        changed.flat[rng.integers(array.size)] = value
        return changed

    changes = [
        *(lambda: array[:-1], lambda: array[:1], lambda: array[:0], lambda: array[..., :-1]),
        *(lambda: array[..., :1], lambda: array[None], lambda: array[..., None], lambda: array.T),
        *(array.ravel, lambda: array[0], lambda: -array, lambda: array * 0, lambda: array[::-1]),
        lambda: np.concatenate([array, array], axis=pick(rng, [0, -1])),
        lambda: array * pick(rng, [1e300, 1e-300, 1e30]),
        lambda: with_cell(pick(rng, [-1, 0, 2**31 - 1, 2**62, np.nan, np.inf, 1e308])),
        *[lambda: array.astype(pick(rng, TYPES))] * 4,
    ]
    with suppress(IndexError, TypeError, ValueError, OverflowError):  # it does not suit this array
        return np.asarray(pick(rng, changes)())
    return array


def as_csr(arrays, value):
    """The tree of a stored matrix's sparse twin, or None for anything else."""
    match value:
        case {"array": int(at)} if (
            0 <= at < len(arrays) and arrays[at].ndim == 2 and arrays[at].dtype == float
        ):
            matrix = sparse.csr_array(arrays[at])
            arrays += [matrix.data, matrix.indices, matrix.indptr]
            parts = [{"array": len(arrays) - back} for back in (3, 2, 1)]
            return {"csr": [*parts, {"tuple": list(matrix.shape)}]}


def alter(rng, tree, arrays):
    """Make one change, and say where."""
    everywhere = list(places(tree))
    if rng.random() < 0.4:
        number = int(rng.integers(len(arrays)))
        arrays[number] = altered_array(rng, arrays[number])
        keys = [key for parent, key in everywhere if parent[key] == {"array": number}]
        return f"{keys} is {arrays[number].dtype}{arrays[number].shape}"
    (parent, key), (other, other_key) = pick(rng, everywhere), pick(rng, everywhere)
    match rng.integers(8):
        case 0:
            del parent[key]
            return f"no {key}"
        case 1:
            parent[key], other[other_key] = deepcopy(other[other_key]), deepcopy(parent[key])
            return f"{key} swapped with {other_key}"
        case 2:
            arrays.append(altered_array(rng, pick(rng, arrays)))
            parent[key] = {"array": len(arrays) - 1}
        case 4 if parts := as_csr(arrays, parent[key]):
            parent[key] = parts
        case 3 if isinstance(parent[key], str):
            namesakes = [p[k] for p, k in everywhere if k == key]
            parent[key] = pick(rng, [*ESTIMATORS] if parent[key] in ESTIMATORS else namesakes)
        case 3:
            parent[key] = pick(rng, [[parent[key]], {"frozen": parent[key]}])
        case _:
            parent[key] = deepcopy(pick(rng, ODD_VALUES))
    return f"{key} = {parent[key]!r:.40}"


def write(path, version, tree, arrays):
    members = []
    for array in arrays:
        np.save(buffer := BytesIO(), np.asarray(array, order="C"))
        members.append(buffer.getvalue())
    manifest = {"format": "fastml", "format_version": version, "model": tree}
    with zipfile.ZipFile(path, "w") as file:
        digest = archive._digest(tree, members)
        file.writestr("model.json", json.dumps(manifest | {"sha256": digest}))
        for number, member in enumerate(members):
            file.writestr(f"{number}.npy", member)


def use(model, X):
    if hasattr(model, "match"):
        return model.match(X, X), model.learner_.transform(X)
    if hasattr(model, "predict") and np.ndim(X) == 2:
        model.predict(None)
        model.radius_neighbors(X)
        model.add(X, model.predict(X))
    methods = "transform", "pairwise_distances", "metric_tensor", "predict", "predict_proba"
    for name in (*methods, "kneighbors"):
        if hasattr(model, name):
            getattr(model, name)(X)


def case(fixture_folder, rng, folder):
    name, (version, tree, arrays), X = pick(rng, fixtures(fixture_folder))
    tree, arrays = deepcopy(tree), list(arrays.values())
    changes = [alter(rng, tree, arrays) for _ in range(pick(rng, [1, 1, 1, 2, 3]))]
    write(folder / "model.fastml", version, tree, arrays)
    outcome = "refused"
    try:
        model, outcome = fastml.load(folder / "model.fastml"), "refused in use"
        use(model, X)
    except Exception as error:
        if campaign.is_worded(error):
            return outcome
        error.add_note(f"{name}: {changes}")
        raise
    return "used"


if __name__ == "__main__":
    campaign.run(
        {name: partial(case, name) for name in ("format_1", "format_2", "format_3")}, __doc__
    )
