"""Writing files and folders so that a kill, a power cut or a full disk never leaves half of one."""

import ctypes
import json
import os
import shutil
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from glob import escape
from pathlib import Path
from typing import Any
from uuid import uuid4

_TAG_LENGTH = 8  # of the random hexadecimal tag in a partial file's name
# Linux's constants for renameat2.
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


@contextmanager
def naming(path: Path | str) -> Iterator[None]:
    """Have a failed write name its file, which the system's error for a full disk does not."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    if path.is_file():
        descriptor = os.open(path, os.O_RDWR)
    elif os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
    else:
        return  # other systems cannot open a folder
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _partial_path(path: Path) -> Path:
    """A new hidden name beside ``path``, for what will replace it."""
    tag = uuid4().hex[:_TAG_LENGTH]
    return path.with_name(f".{path.name}.{tag}.partial")


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yield a file to write, which then replaces ``path`` in one step. After an error, ``path`` is as it was."""
    partial = _partial_path(path)
    try:
        with naming(path):
            yield partial
            sync(partial)
            partial.replace(path)
            sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def write_atomic(path: Path, content: bytes | str) -> None:
    """Replace ``path`` with ``content`` in one step. Text is written as UTF-8."""
    with writing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, value: Any) -> None:
    write_atomic(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def new_folder(parent: Path, label: str) -> Path:
    """Create a folder under ``parent`` whose name no other run has, even one begun in the same second."""
    parent.mkdir(parents=True, exist_ok=True)
    folder = parent / f"{label}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid4().hex[:6]}"
    folder.mkdir()
    return folder


@contextmanager
def replacing(folder: Path, names: Collection[str]) -> Iterator[Path]:
    """Yield a copy of ``folder`` without the files in ``names``, which then takes its place in one step.

    One process at a time gets this far. It first clears what a killed one left.
    """
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with _locked(folder):
        _restore_or_drop_backup(folder)
        _remove_partial_copies(folder)
        copy = _partial_path(folder)
        try:
            _copy_without(folder, names, copy)
            yield copy
            for name in names:
                if (copy / name).exists():
                    sync(copy / name)
            sync(copy)
            _swap_in(copy, folder)
            sync(folder.parent)
        finally:
            _restore_or_drop_backup(folder)
            shutil.rmtree(copy, ignore_errors=True)


def recover(folder: Path) -> None:
    """Bring back a folder whose replacement was killed half way, on a system that cannot swap two in one step."""
    folder = folder.resolve()
    if _backup_path(folder).exists() and not folder.exists():
        with _locked(folder):
            _restore_or_drop_backup(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Hold the lock on replacing ``folder``, which is a file beside it."""
    from filelock import FileLock

    lock_path = folder.with_name(f".{folder.name}.lock")
    with FileLock(lock_path):
        try:
            yield
        finally:
            with suppress(OSError):  # a process that waits on the removed file notices, and locks a new one
                lock_path.unlink()


def _remove_partial_copies(folder: Path) -> None:
    any_tag = "[0-9a-f]" * _TAG_LENGTH
    pattern = f".{escape(folder.name)}.{any_tag}.partial"
    for parent in (folder.parent, folder):
        for leftover in parent.glob(pattern):
            shutil.rmtree(leftover)


def _copy_without(folder: Path, names: Collection[str], copy: Path) -> None:
    """Create ``copy`` with all of ``folder``, if that exists, except the ``names`` at its top level."""

    def left_out(directory: str, _: list[str]) -> Collection[str]:
        return names if directory == str(folder) else ()

    if folder.exists():
        shutil.copytree(folder, copy, symlinks=True, ignore=left_out, copy_function=_link_or_copy)
    copy.mkdir(exist_ok=True)


def _link_or_copy(source: str, target: str) -> None:
    with suppress(OSError):
        os.link(source, target)
        return
    shutil.copy2(source, target)


def _swap_in(copy: Path, folder: Path) -> None:
    """Move ``copy`` to ``folder``: in one step if possible, and otherwise by way of a backup of the old folder."""
    if not folder.exists():
        copy.rename(folder)
    elif not _exchange(copy, folder):
        folder.rename(_backup_path(folder))
        copy.rename(folder)


def _backup_path(folder: Path) -> Path:
    """Where the old folder waits between the two renames of a swap."""
    return folder.with_name(f".{folder.name}.previous")


def _restore_or_drop_backup(folder: Path) -> None:
    """Put the backup back if nothing took its place, and otherwise remove it."""
    backup = _backup_path(folder)
    if backup.exists() and not folder.exists():
        backup.rename(folder)
    shutil.rmtree(backup, ignore_errors=True)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, and say whether the system and the file system could. Python has no call for it."""
    if sys.platform != "linux":
        return False
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    if renameat2 is None:
        return False
    return renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0
