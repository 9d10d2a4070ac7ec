"""Writing files so that a kill or a full disk never leaves half of one."""

import json
import os
import time
from pathlib import Path
from typing import Any
from uuid import uuid4


def write_atomic(path: Path, content: bytes | str) -> None:
    """Replace ``path`` with ``content`` (text as UTF-8), or leave it as it was."""
    partial = path.with_name(f".{path.name}.{uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_atomic(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def new_folder(parent: Path, label: str) -> Path:
    """Create a folder under ``parent`` whose name no other run has, even one begun in the same second."""
    parent.mkdir(parents=True, exist_ok=True)
    folder = parent / f"{label}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid4().hex[:6]}"
    folder.mkdir()
    return folder
