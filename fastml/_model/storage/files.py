"""Replacing a file whole or not at all, and taking turns at it among processes."""

import errno
import hashlib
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

from fastml._core.notices import warn

_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
_DESCRIPTORS = re.compile(r"/dev/fd|/proc/[^/]+(?:/task/\d+)?/fd").fullmatch
_PAUSE = 0.05  # seconds between tries
_LONGEST_STEM = 40  # characters, so that a name beside the target's is never too long
_ACL = "system.posix_acl_access"
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A stream whose contents take the place of `path` once they are safely on disk."""
    if _is_stream(Path(path)):
        with BufferedWriter(_Appended(path, "ab")) as stream:
            yield stream
        return
    check_writable(path)
    target, partial, claim = Path(path).resolve(), None, None
    try:
        _clear_partials(target)
        partial, claim = _new_partial(target)
        _copy_permissions(target, partial)
        with open(claim, "wb", closefd=False) as stream:
            yield stream
        os.fsync(claim)
        if sys.platform == "win32":  # which renames no open file
            claim = os.close(claim)
        partial.replace(target)
    except OSError as error:
        if error.errno is not None:
            error.filename = os.fspath(path)
        raise
    finally:
        if claim is not None:
            os.close(claim)
        if partial is not None:
            with suppress(OSError):
                partial.unlink()


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise PermissionError if `replacing` would."""
    if _is_stream(Path(path)):
        return
    target = Path(path).resolve()
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & _WRITABLE):
        raise PermissionError(errno.EACCES, "The file is read-only", os.fspath(path))
    if target.parent.is_dir() and not os.access(target.parent, os.W_OK | os.X_OK):
        raise PermissionError(errno.EACCES, "Its folder is read-only", os.fspath(path))


def _stem(target: Path) -> str:
    """How the names of its lock and its partial files begin."""
    if len(target.name) <= _LONGEST_STEM:
        return f".{target.name}"
    digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()
    return f".{target.name[:_LONGEST_STEM]}-{digest[:16]}"


def _new_partial(target: Path) -> tuple[Path, int]:
    """A new file beside the target, and a descriptor whose lock shows that its writer lives."""
    flags = os.O_CREAT | os.O_EXCL | os.O_WRONLY | getattr(os, "O_BINARY", 0)
    while True:
        partial = target.with_name(f"{_stem(target)}.{secrets.token_hex(4)}.partial")
        descriptor = os.open(partial, flags, 0o600 if target.exists() else 0o666)
        with suppress(_NoLocksError):
            if not _claim(descriptor, partial):  # another writer took it for a dead one's
                os.close(descriptor)
                continue
        return partial, descriptor


def _clear_partials(target: Path) -> None:
    """Remove what killed writers left, which may hold rows that have since been erased."""
    is_partial = re.compile(re.escape(_stem(target)) + r"\.[0-9a-f]{8}\.partial").fullmatch
    with suppress(OSError):
        for leftover in [each for each in target.parent.iterdir() if is_partial(each.name)]:
            with suppress(OSError):
                descriptor = _open_to_lock(leftover)
                try:
                    if _claim(descriptor, leftover) and sys.platform != "win32":
                        leftover.unlink()
                finally:
                    os.close(descriptor)
                if sys.platform == "win32":  # where the file of a live writer cannot be removed
                    leftover.unlink()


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
    """Keep the group, the owner, the mode and any access list, each as far as this user may."""
    if not source.exists():
        return
    before = source.stat()
    if hasattr(os, "chown"):
        for owner, group in ((-1, before.st_gid), (before.st_uid, -1)):
            with suppress(OSError):
                os.chown(to, owner, group)
    if hasattr(os, "getxattr"):
        with suppress(OSError):
            os.removexattr(to, _ACL)  # the folder's default, which the source may not have had
        if _ACL in _attributes(source):  # the mode's bits for the group are then only a mask
            os.setxattr(to, _ACL, os.getxattr(source, _ACL))
    with suppress(OSError):
        shutil.copymode(source, to)


def _attributes(path: Path) -> list[str]:
    try:
        return os.listxattr(path)
    except OSError:  # the file system has none
        return []


class _NoLocksError(OSError):
    """The file system cannot lock a file, as some network mounts cannot."""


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
    beside = target.with_name(f"{_stem(target)}.lock")
    try:
        while (descriptor := _take(beside)) is None:
            if not wait:
                raise BlockingIOError(errno.EAGAIN, "Another command is writing this file")
            time.sleep(_PAUSE)
    except _NoLocksError:
        descriptor = None
        warn(f"{path} is on a file system without locks. Run one command on it at a time.")
    except OSError as error:
        error.filename = os.fspath(path)
        raise
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes no open file, and a leftover does no harm
            beside.unlink()
        if descriptor is not None:
            os.close(descriptor)


def _take(path: Path) -> int | None:
    """The locked file's descriptor, or None if another holds it."""
    descriptor, is_held = _open_to_lock(path, os.O_CREAT), False
    try:
        if is_held := _claim(descriptor, path):
            with suppress(OSError):
                path.chmod(0o666)  # so that a leftover stops no other user
    finally:
        if not is_held:
            os.close(descriptor)
    return descriptor if is_held else None


def _open_to_lock(path: Path, flags: int = 0) -> int:
    """A descriptor of a file that may be another user's. NFS locks only one that can write."""
    flags |= (no_link := getattr(os, "O_NOFOLLOW", 0))
    try:
        return os.open(path, flags | os.O_RDWR, 0o666)
    except PermissionError:
        if not path.exists():
            raise
        return os.open(path, no_link | os.O_RDONLY)


def _claim(descriptor: int, path: Path) -> bool:
    """Lock an open file, unless another process has, or has just removed it."""
    try:
        _lock(descriptor)
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except (BlockingIOError, PermissionError, FileNotFoundError):
        return False
    except OSError as error:
        if error.errno in _NO_LOCKS:
            raise _NoLocksError from error
        raise
