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


@contextmanager
def naming(path: Path | str) -> Iterator[None]:
    """Have a failed write name its file, which the system's error for a full disk does not."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    if path.is_file() or os.name == "posix":
        descriptor = os.open(path, os.O_RDWR if path.is_file() else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid4().hex[:8]}.partial")


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yield a file to write, which then replaces ``path`` in one step. After an error, ``path`` is as it was."""
    partial = _beside(path)
    try:
        with naming(path):
            yield partial
            sync(partial)
            partial.replace(path)
            sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def write_atomic(path: Path, content: bytes | str) -> None:
    """Text is written as UTF-8."""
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
    with _turn(folder):
        _put_back(folder)
        for parent in (folder.parent, folder):
            for leftover in parent.glob(f".{escape(folder.name)}.{'[0-9a-f]' * 8}.partial"):
                shutil.rmtree(leftover)
        copy = _beside(folder)
        try:
            if folder.exists():
                shutil.copytree(folder, copy, True, lambda at, _: names if at == str(folder) else (), _link)
            copy.mkdir(exist_ok=True)
            yield copy
            for path in [*(copy / name for name in names if (copy / name).exists()), copy]:
                sync(path)
            if not folder.exists():
                copy.rename(folder)
            elif not _exchange(copy, folder):
                folder.rename(_set_aside(folder))
                copy.rename(folder)
            sync(folder.parent)
        finally:
            _put_back(folder)
            shutil.rmtree(copy, ignore_errors=True)


def recover(folder: Path) -> None:
    """Bring back a folder whose replacement was killed half way, on a system that cannot swap two in one step."""
    if _set_aside(folder := folder.resolve()).exists() and not folder.exists():
        with _turn(folder):
            _put_back(folder)


@contextmanager
def _turn(folder: Path) -> Iterator[None]:
    from filelock import FileLock

    with FileLock(path := folder.with_name(f".{folder.name}.lock")):
        try:
            yield
        finally:
            with suppress(OSError):  # a process that waits on the removed file notices, and locks a new one
                path.unlink()


def _set_aside(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.previous")


def _put_back(folder: Path) -> None:
    if _set_aside(folder).exists() and not folder.exists():
        _set_aside(folder).rename(folder)
    shutil.rmtree(_set_aside(folder), ignore_errors=True)


def _link(source: str, target: str) -> None:
    with suppress(OSError):
        return os.link(source, target)
    shutil.copy2(source, target)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, if the system and the file system can. Python has no call for it."""
    call = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    here = -100
    exchange = 2  # AT_FDCWD and RENAME_EXCHANGE
    return call is not None and call(here, bytes(first), here, bytes(second), exchange) == 0
