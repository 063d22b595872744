"""The file: an uncompressed zip of model.json and .npy arrays, with a digest of them all."""

import hashlib
import json
import math
import os
import zipfile
from io import BytesIO
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from fastml._core.memory import require_memory
from fastml._model.storage.files import replacing
from fastml._typing import Array
from fastml._version import __version__

FORMAT_VERSION = 3
_MANIFEST = "model.json"


class NewerFormatError(ValueError):
    """The file is from a later release."""


class Contents(NamedTuple):
    """A file's format version, its JSON tree, and the arrays that the tree refers to."""

    version: int
    tree: Any
    arrays: dict[int, Array]


def _digest(model: Any, members: list[bytes]) -> str:
    digest = hashlib.sha256(json.dumps(model, sort_keys=True).encode())
    for member in members:
        digest.update(member)
    return digest.hexdigest()


def write(path: str | os.PathLike[str], model: Any, arrays: list[Array]) -> None:
    """Write the JSON tree `model` and the arrays that it refers to by position."""
    members = []
    for array in arrays:
        buffer = BytesIO()
        np.lib.format.write_array(buffer, np.asarray(array, order="C"), (1, 0), allow_pickle=False)
        members.append(buffer.getvalue())
    manifest = {
        "format": "fastml",
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "sha256": _digest(model, members),
        "model": model,
    }
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        # A ZipInfo has a fixed date, so equal models give equal files.
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, indent=1))
        for number, member in enumerate(members):
            archive.writestr(zipfile.ZipInfo(f"{number}.npy"), member)


def read(stream: BinaryIO) -> Contents:
    """What a file holds. No size in it is believed beyond the file's own length."""
    size = os.fstat(stream.fileno()).st_size
    require_memory(3.0 * size, "Loading this model", "Load it on a larger machine.")
    with zipfile.ZipFile(stream) as archive:
        entries = archive.infolist()
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
            raise ValueError("it has a compressed part")
        if sum(max(entry.file_size, entry.compress_size) for entry in entries) > size:
            raise ValueError("its parts claim more bytes than it has")
        manifest = json.loads(archive.read(_MANIFEST))
        if manifest["format"] != "fastml" or manifest["format_version"] < 1:
            raise ValueError("it is in another format")
        if manifest["format_version"] > FORMAT_VERSION:
            raise NewerFormatError(
                f"has format version {manifest['format_version']}, which is newer than this "
                f"fastml's {FORMAT_VERSION}. Upgrade fastml to open it."
            )
        members = [archive.read(f"{number}.npy") for number in range(len(entries) - 1)]
    if _digest(manifest["model"], members) != manifest["sha256"]:
        raise ValueError("its contents do not match their checksum")
    arrays = dict(enumerate(map(_array, members)))
    return Contents(manifest["format_version"], manifest["model"], arrays)


def _array(member: bytes) -> Array:
    stream = BytesIO(member)
    if np.lib.format.read_magic(stream) != (1, 0):
        raise ValueError("an array has an unknown header")
    shape, by_columns, dtype = np.lib.format.read_array_header_1_0(stream)
    if by_columns or dtype.kind not in "biufUSMm" or not dtype.itemsize:
        raise ValueError("an array has a type that models do not use")
    plausible = all(0 <= length <= 2**31 for length in shape)
    if not plausible or math.prod(shape) * dtype.itemsize != len(member) - stream.tell():
        raise ValueError("an array's shape does not match its size")
    values = np.frombuffer(member, dtype, offset=stream.tell()).reshape(shape)
    return values.astype(dtype.newbyteorder("="))
