"""Replacing a file whole or not at all, and taking turns at it among processes."""

import errno
import os
import re
import secrets
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter, FileIO, UnsupportedOperation
from pathlib import Path
from typing import BinaryIO

_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
_DESCRIPTORS = re.compile(r"/dev/fd|/proc/[^/]+(?:/task/\d+)?/fd").fullmatch
_PAUSE = 0.05  # seconds between tries


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A stream whose contents take the place of `path` once they are safely on disk."""
    if _is_stream(Path(path)):
        with BufferedWriter(_Appended(path, "ab")) as stream:
            yield stream
        return
    target = Path(path).resolve()
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & _WRITABLE):
        raise PermissionError(errno.EACCES, "The file is read-only", os.fspath(path))
    partial = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as stream:
            _copy_permissions(target, partial)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(target)
    except OSError as error:
        if error.errno is not None:
            error.filename = os.fspath(path)
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def _is_stream(path: Path) -> bool:
    """Whether it is a device, a pipe, or a name such as /dev/stdout for what is open already."""
    if not path.is_file():
        return path.exists()
    while not _DESCRIPTORS(path.parent.resolve().as_posix()):
        if not path.is_symlink():
            return False
        path = path.parent / path.readlink()
    return True


class _Appended(FileIO):
    """A file in which a zip archive cannot go back, since every write goes to its end."""

    def seekable(self) -> bool:
        return False

    def tell(self) -> int:
        raise UnsupportedOperation("tell")


def _copy_permissions(source: Path, to: Path) -> None:
    """Keep the group, the owner and the mode, each as far as this user may."""
    if not source.exists():
        return
    before = source.stat()
    if hasattr(os, "chown"):
        for owner, group in ((-1, before.st_gid), (before.st_uid, -1)):
            with suppress(OSError):
                os.chown(to, owner, group)
    with suppress(OSError):
        shutil.copymode(source, to)


if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextmanager
def locked(path: str | os.PathLike[str], wait: bool = True) -> Iterator[None]:
    """Keep others who ask for `path` out of a block. The system frees a dead process's lock.

    The lock is on a file beside it, since `replacing` puts another file in its place.
    """
    if _is_stream(Path(path)):
        yield
        return
    target = Path(path).resolve()
    beside = target.with_name(f".{target.name[:40]}.lock")
    try:
        while (descriptor := _take(beside)) is None:
            if not wait:
                raise BlockingIOError(errno.EAGAIN, "Another command is writing this file")
            time.sleep(_PAUSE)
    except OSError as error:
        error.filename = os.fspath(path)
        raise
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes no open file, and a leftover does no harm
            beside.unlink()
        os.close(descriptor)


def _take(path: Path) -> int | None:
    """The locked file's descriptor, or None if another holds it."""
    descriptor, is_held = os.open(path, os.O_CREAT | os.O_RDWR, 0o666), False
    try:
        with suppress(BlockingIOError, PermissionError, FileNotFoundError):
            _lock(descriptor)
            is_held = os.path.samestat(os.fstat(descriptor), path.stat())  # or it was just removed
    finally:
        if not is_held:
            os.close(descriptor)
    return descriptor if is_held else None
