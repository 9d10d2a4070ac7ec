"""Standard output and error as they really are: unbuffered, in a narrow encoding, on a full disk, or closed."""

import io
import os
import sys
from contextlib import suppress
from typing import TextIO

from recbole_coupledcf.errors import printable


def prepare_streams() -> None:
    """Make standard output write all that it is given, with escapes for the characters that its encoding lacks."""
    out = sys.stdout
    if not isinstance(out, io.TextIOWrapper):
        return
    if isinstance(out.buffer, io.RawIOBase):  # with `python -u`, what a write leaves over would be dropped in silence
        raw = io.FileIO(out.fileno(), "w", closefd=False)
        out = io.TextIOWrapper(io.BufferedWriter(raw), out.encoding, line_buffering=True)
        sys.stdout = out
    out.reconfigure(errors="backslashreplace")


def write_data_as_utf8() -> None:
    """Switch redirected output to UTF-8, so that a file keeps every id as it is, whatever the console can show."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def tell(*lines: str) -> None:
    """Write to standard error, where nobody may be reading any more."""
    with suppress(OSError):
        print(*map(printable, lines), sep="\n", file=sys.stderr)


def settle(stream: TextIO) -> None:
    """Flush the stream. If it cannot take its text, drop that, so that Python does not fail on it again at exit."""
    try:
        stream.flush()
    except OSError:
        with suppress(OSError):
            null = os.open(os.devnull, os.O_WRONLY)
            os.dup2(null, stream.fileno())
