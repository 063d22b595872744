"""What a dense search builds, as plain data that a model's file can hold and processes can share.

It is only a cache. Another release, or a machine with other instructions, builds its own.
"""

from typing import Any

import numpy as np

from fastml._core import simd
from fastml._core.tree import FAN, LEAF
from fastml._core.walk import Layout
from fastml._numerics.search.dense import DenseSearch
from fastml._numerics.search.frame import Frame
from fastml._numerics.search.index import RowIndex
from fastml._numerics.search.packing import Bounds, PackedColumns
from fastml._numerics.search.tree import Tree
from fastml._version import __version__

_LAYOUT = f"{__version__}, {LEAF} rows to a leaf, {FAN} boxes to a node"
_TREE = ("leaves", "levels", "slots", "next_copy", "first_leaves", "work_per_query")


def prepared(index: RowIndex) -> dict[str, Any]:
    """The tree or the packed rows that suit these rows, whatever the index has been asked."""
    engine = DenseSearch(index.rows, None, None, index.distance)
    engine.prepare()
    if engine.tree and not engine.sweep.packed:
        arrays = {name: getattr(engine.tree, name) for name in _TREE}
        return {"layout": _LAYOUT, "tree": arrays, "frame": dict(vars(engine.tree.frame))}
    bounds = engine.sweep.packed.popitem()[1]
    settings = {name: value for name, value in vars(bounds).items() if name != "columns"}
    packed = [bounds.columns.panels, bounds.columns.norms]
    return {"layout": _LAYOUT, "level": simd.level(), "bounds": settings, "packed": packed}


def is_usable(built: dict[str, Any] | None) -> bool:
    """Whether this release and this machine can search with what `prepared` gave."""
    if built is None or built["layout"] != _LAYOUT:
        return False
    return "tree" in built or built["level"] == simd.level()


def adopt(index: RowIndex, built: dict[str, Any]) -> None:
    """Have an index search with a usable cache. Raises ValueError if that does not fit its rows."""
    engine = index.engine
    if "tree" in built:
        engine.tree, engine.credit = _tree(engine, built), np.inf
    else:
        bounds = _restored(Bounds, built["bounds"])
        panels, norms = built["packed"]
        bounds.columns = PackedColumns(panels, norms, index.n_rows, bounds.bits)
        engine.sweep.adopt(bounds)
        engine.is_hopeless = True
    engine.is_prepared = True
    index.query(index.rows[:1], 1)  # the kernels check the arrays' shapes and types


def _tree(engine: DenseSearch, built: dict[str, Any]) -> Tree:
    n, arrays = len(engine.rows), {name: built["tree"][name] for name in _TREE}
    leaves, levels, slots, next_copy, *_ = arrays.values()
    n_nodes = [len(leaves)]
    while len(n_nodes) == 1 or n_nodes[-1] > 1:
        n_nodes.append(-(-n_nodes[-1] // FAN))
    is_sound = (
        [len(nodes) for nodes in levels] == n_nodes[1:]
        and slots.shape == (len(leaves) * LEAF,)
        and -1 <= slots.min() <= slots.max() < n
        and levels[0].shape[1] <= leaves.shape[1]
        and next_copy.shape in ((0,), (n,))
        # A chain of copies rises, so it ends.
        and ((next_copy == -1) | ((next_copy > np.arange(len(next_copy))) & (next_copy < n))).all()
    )
    if not is_sound:
        raise ValueError("its tree does not match its rows")
    own = {"rows": engine.rows, "distance": engine.distance, "starts": np.array([0, n])}
    layout, frame = Layout(leaves, levels, slots, next_copy), _restored(Frame, built["frame"])
    return _restored(Tree, arrays | own | {"work": 0.0, "frame": frame, "layout": layout})


def _restored(kind: type, attributes: dict[str, Any]) -> Any:
    part: Any = object.__new__(kind)
    vars(part).update(attributes)
    return part
