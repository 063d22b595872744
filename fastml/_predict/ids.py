"""The keys by which users name indexed rows: integers, strings and UUIDs.

They are held in plain arrays, which a mapped file can share: as int64 if all are integers that
fit, and otherwise as bytes, whose first letter tells the type.
"""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any
from uuid import UUID

import numpy as np

from fastml._core.memory import require_memory
from fastml._typing import Array

_END = b"."  # NumPy would drop a key's last zero bytes
_FEW = 8  # keys, which are quicker to compare with every row in turn than to sort


def encoded(ids: Any) -> Array:
    """The array that holds a user's id, or a sequence of them."""
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        ids = [ids]
    if hasattr(ids, "__array__"):
        ids = np.atleast_1d(np.asarray(ids))
        if ids.ndim != 1:
            raise ValueError(f"ids must have one dimension, but its shape is {ids.shape}.")
        if ids.dtype.kind == "i":
            return ids.astype(np.int64)
        ids = ids.tolist() if ids.dtype.kind not in "mM" else ids
    ids = list(ids)
    if all(_is_integer(each) and -(2**63) <= each < 2**63 for each in ids):
        return np.array(ids, np.int64)
    keys = list(map(_key, ids))
    advice = "Each takes as much room as the longest, so shorten that one."
    require_memory(2.0 * len(keys) * max(map(len, keys)), "Holding these ids", advice)
    return np.array(keys, bytes)


def of_rows(ids: Any, n_rows: int) -> Array:
    """The encoded ids of so many rows, each of which must have its own."""
    if isinstance(ids, set | frozenset | Mapping):
        raise ValueError(
            f"ids must be in the order of the rows, which a {type(ids).__name__} lacks."
        )
    if len(keys := encoded(ids)) != n_rows:
        raise ValueError(
            f"ids must have one id for each of the {n_rows:,} rows, not {len(keys):,}."
        )
    rising = np.sort(keys)
    if len(repeated := rising[1:][rising[1:] == rising[:-1]]):
        raise ValueError(f"ids must be distinct, but {named(repeated)} occurs more than once.")
    return keys


def decoded(keys: Array) -> Array:
    """The ids as their user gave them: in int64, or else as objects."""
    if keys.dtype.kind == "i":
        return keys
    return np.fromiter(map(_id, keys.ravel().tolist()), object, keys.size).reshape(keys.shape)


def named(keys: Array) -> str:
    """The first of some ids, for a message."""
    return repr(decoded(keys[:1]).tolist()[0])[:100]


def alike(parts: list[Array]) -> list[Array]:
    """Arrays of ids in one type, so that they can be joined."""
    if all(part.dtype.kind == "i" for part in parts):
        return parts
    return [_as_bytes(part) for part in parts]


def find(keys: Array, wanted: Array) -> Array:
    """The rising places, among `keys`, of those that are `wanted`."""
    if keys.dtype.kind == "i":
        wanted = integers(wanted)
    else:  # one that is longer than every key would have them all widened
        wanted = _as_bytes(wanted)
        wanted = wanted[np.char.str_len(wanted) <= keys.itemsize].astype(keys.dtype)
    if len(wanted) <= _FEW:
        return np.unique(
            np.concatenate([np.empty(0, int), *((keys == w).nonzero()[0] for w in wanted)])
        )
    wanted = np.sort(wanted)
    return np.flatnonzero(wanted.take(wanted.searchsorted(keys), mode="clip") == keys)


def places(keys: Array, wanted: Array) -> Array:
    """Where each of the `wanted` is among some distinct keys, or -1."""
    keys, wanted = alike([keys, wanted])
    order = np.argsort(keys)
    found = order.take(keys.searchsorted(wanted, sorter=order), mode="clip")
    return np.where(keys[found] == wanted, found, -1)


def integers(keys: Array) -> Array:
    """Those ids that are integers of 64 bits."""
    if keys.dtype.kind == "i":
        return keys
    numbers = decoded(keys[keys.astype("S1") == b"i"])
    return np.array([each for each in numbers if -(2**63) <= each < 2**63], np.int64)


def in_step(assigned: Any, n_rows: int) -> Any:
    """A list that a user set as `ids_`, with None for each row that was added without an id.

    The ids that such a program then appends take those places.
    """
    if not isinstance(assigned, list | tuple | np.ndarray) or np.ndim(assigned[:0]) != 1:
        return assigned
    if len(assigned) <= n_rows:
        return (
            [*assigned, *[None] * (n_rows - len(assigned))] if len(assigned) < n_rows else assigned
        )
    first, appended = n_rows, list(assigned[n_rows:])
    while first and assigned[first - 1] is None:
        first -= 1
    if len(appended) > n_rows - first:  # their rows are still to come
        return assigned
    return in_step([*assigned[:first], *appended], n_rows)


def _is_integer(value: Any) -> bool:
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))


def _key(value: Any) -> bytes:
    if isinstance(value, str):
        return b"s" + value.encode(errors="surrogatepass") + _END
    if isinstance(value, UUID):
        return b"u" + value.bytes + _END
    if _is_integer(value) and not isinstance(value, np.timedelta64):
        return b"i%d" % int(value) + _END
    raise ValueError(f"An id must be an integer, a string or a UUID, not {repr(value)[:100]}.")


def _id(key: bytes) -> int | str | UUID:
    kind, body = key[:1], key[1:-1]
    if kind == b"s":
        return body.decode(errors="surrogatepass")
    return UUID(bytes=body) if kind == b"u" else int(body)


def _as_bytes(keys: Array) -> Array:
    if keys.dtype.kind == "S":
        return keys
    return np.array([_key(each) for each in keys.ravel().tolist()], bytes).reshape(keys.shape)
