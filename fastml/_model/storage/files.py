"""Replacing a file all at once, or not at all."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A stream whose contents take the place of `path` once they are safely on disk."""
    if Path(path).exists() and not Path(path).is_file():  # a device or a pipe is not replaced
        with Path(path).open("wb") as stream:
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
