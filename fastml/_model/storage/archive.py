"""The file: an uncompressed zip of model.json and .npy arrays, with a digest of them all."""

import hashlib
import json
import math
import mmap
import os
import struct
import zipfile
import zlib
from collections.abc import Iterable
from io import BytesIO
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from fastml._core.memory import require_memory
from fastml._core.packing import aligned_empty
from fastml._model.storage.files import replacing
from fastml._typing import Array
from fastml._version import __version__

FORMAT_VERSION = 3
_MANIFEST = "model.json"
_LINE = 64  # bytes. An array that starts a cache line is used where it lies.
_SHARED_FROM = 2**12  # bytes; a smaller array is not worth sharing
# A part's header in a zip file ends with the lengths of its name and its extra fields.
_ZIP_HEADER, _ZIP64_FIELD, _ZIP64_FROM = struct.Struct("<26xHH"), 20, 2**30
_PADDING, _PADDING_ID = struct.Struct("<HH"), 0xD935  # the extra field that zipalign uses
_LONGEST_NPY_HEADER = 2**16 + 10


class NewerFormatError(ValueError):
    """The file is from a later release."""


class Contents(NamedTuple):
    """A file's format version, its JSON tree, and the arrays that the tree refers to."""

    version: int
    tree: Any
    arrays: dict[int, Array]


def _digest(model: Any, members: Iterable[Any]) -> str:
    digest = hashlib.sha256(json.dumps(model, sort_keys=True).encode())
    for member in members:
        digest.update(member)
    return digest.hexdigest()


def write(path: str | os.PathLike[str], model: Any, arrays: list[Array]) -> None:
    """Write the JSON tree `model` and the arrays that it refers to by position."""
    members = list(map(_npy, arrays))
    manifest = {
        "format": "fastml",
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "sha256": _digest(model, (part for member in members for part in member)),
        "model": model,
    }
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        # A ZipInfo has a fixed date, so equal models give equal files.
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, indent=1))
        for number, (header, values) in enumerate(members):
            entry, is_huge = zipfile.ZipInfo(f"{number}.npy"), len(values) >= _ZIP64_FROM
            if len(values) >= _SHARED_FROM:
                start = archive.start_dir + _ZIP_HEADER.size + len(entry.filename) + len(header)
                gap = -(start + _PADDING.size + _ZIP64_FIELD * is_huge) % _LINE
                entry.extra = _PADDING.pack(_PADDING_ID, gap) + bytes(gap)
            with archive.open(entry, "w", force_zip64=is_huge) as member:
                member.write(header)
                member.write(values.data)


def _npy(array: Array) -> tuple[bytes, Array]:
    """The header of an array's file, and its bytes, without a copy."""
    array, header = np.asarray(array, order="C"), BytesIO()
    if array.dtype.hasobject:
        raise ValueError("Cannot save this model: one of its arrays has fields that are objects.")
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(array))
    return header.getvalue(), array.reshape(-1).view(np.uint8)


def read(stream: BinaryIO, is_mapped: bool = False) -> Contents:
    """What a file holds. No size in it is believed beyond the file's own length.

    Every byte is checked now, by each part's CRC-32. A mapped file is spared the slower digest.
    """
    size = os.fstat(stream.fileno()).st_size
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
        entries = [archive.getinfo(f"{number}.npy") for number in range(len(entries) - 1)]
    whole = None
    if is_mapped:  # a write to an array would change only this process's copy of that page
        whole = np.frombuffer(mmap.mmap(stream.fileno(), size, access=mmap.ACCESS_COPY), np.uint8)
        stream.seek(0, os.SEEK_END)  # on Windows, mmap rewinds the file behind the stream's buffer
    else:
        require_memory(1.5 * size, "Loading this model", "Pass mmap=True, or use a larger machine.")
    members = [_member(stream, entry, whole) for entry in entries]
    if not is_mapped and _digest(manifest["model"], members) != manifest["sha256"]:
        raise ValueError("its contents do not match their checksum")
    arrays = dict(enumerate(map(_array, members)))
    return Contents(manifest["format_version"], manifest["model"], arrays)


def _member(stream: Any, entry: zipfile.ZipInfo, mapped: Array | None) -> Array:
    """The checked bytes of one part."""
    stream.seek(entry.header_offset)
    start = stream.seek(sum(_ZIP_HEADER.unpack(stream.read(_ZIP_HEADER.size))), os.SEEK_CUR)
    if mapped is not None and entry.file_size >= _SHARED_FROM and not start % _LINE:
        member = mapped[start : start + entry.file_size]
    else:
        member = aligned_empty((entry.file_size,), np.uint8)
        member = member[: stream.readinto(member)]
    if len(member) != entry.file_size or zlib.crc32(member.data) != entry.CRC:
        raise ValueError(f"its part {entry.filename} does not match its checksum")
    return member


def _array(member: Array) -> Array:
    stream = BytesIO(member[:_LONGEST_NPY_HEADER].data)
    if np.lib.format.read_magic(stream) != (1, 0):
        raise ValueError("an array has an unknown header")
    shape, by_columns, dtype = np.lib.format.read_array_header_1_0(stream)
    if by_columns or dtype.kind not in "biufUSMm" or not dtype.itemsize:
        raise ValueError("an array has a type that models do not use")
    plausible = all(0 <= length <= 2**31 for length in shape)
    if not plausible or math.prod(shape) * dtype.itemsize != len(member) - stream.tell():
        raise ValueError("an array's shape does not match its size")
    values = member[stream.tell() :].view(dtype).reshape(shape)
    return (
        values
        if dtype.isnative and values.flags.aligned
        else values.astype(dtype.newbyteorder("="))
    )
