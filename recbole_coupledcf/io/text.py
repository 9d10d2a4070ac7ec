"""From a file, plain or compressed, to its lines of text."""

import codecs
import gzip
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import pyarrow as pa
import pyarrow.compute as pc
from bs4.dammit import EncodingDetector, UnicodeDammit

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.io import limits

File = Path | zipfile.Path


@contextmanager
def reading(file: File) -> Iterator[None]:
    """Turn the ways in which opening or unpacking ``file`` can fail into a message."""
    try:
        yield
    except FileNotFoundError:
        raise UserError(f"{file} does not exist.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        raise UserError(f"{file} is damaged or cut short ({error}). Copy or download it again.") from None
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror or error}.") from None
    except RuntimeError as error:  # zipfile: a password, or a compression method it lacks
        raise UserError(f"Cannot read {file}: {error}. Unpack it first.") from None


@contextmanager
def _unpacked(file: File) -> Iterator[IO[bytes]]:
    with reading(file), file.open("rb") as stream:
        zipped = stream.read(2) == b"\x1f\x8b"
        stream.seek(0)
        yield cast(IO[bytes], gzip.GzipFile(fileobj=stream) if zipped else stream)


def _read_bytes(file: File) -> bytes:
    """Read the file once a pass that holds one block at a time has found it within the limits."""
    size = rows = 0
    with _unpacked(file) as stream:
        if isinstance(file, Path):
            limits.check_size(str(file), file.stat().st_size)
        while block := stream.read(limits.LINE_BYTES):
            breaks = block.count(b"\n") or block.count(b"\r")
            if not breaks and len(block) == limits.LINE_BYTES:
                raise UserError(
                    f"{file}, line {rows + 1}: the line is over the limit of {limits.LINE_BYTES:,} bytes. "
                    "Check that the file is a table with one row per line, and shorten its long cells."
                )
            size, rows = size + len(block), rows + breaks
            limits.check_size(str(file), size, rows)
        stream.seek(0)
        return stream.read()


def _decode(file: File, content: bytes, encoding: str | None, notes: list[str]) -> str:
    """A named encoding is strict: only a byte-order mark overrules it."""
    if encoding:
        content, marked = EncodingDetector.strip_byte_order_mark(content)
        try:
            return content.decode(marked or encoding)
        except LookupError:
            raise UserError(f"Unknown encoding {encoding!r}. Use a name such as utf-8, cp1252, big5 or gbk.") from None
        except UnicodeError as error:
            line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise UserError(f"{file}, line {line}: the text is not {encoding}. Correct --encoding.") from None
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    if decoded.contains_replacement_characters:
        raise UserError(f"{file} is not utf-8 text. Save it as UTF-8, or name its encoding with --encoding.")
    if not (used := codecs.lookup(decoded.original_encoding or "utf-8").name).startswith("utf"):
        notes.append(f"{file} is not utf-8 and was read as {used}; set --encoding if its letters look wrong.")
    return decoded.unicode_markup or ""


def read_lines(file: File, encoding: str | None, notes: list[str]) -> pa.Array:
    """Return every line of ``file`` without its line end, blank ones too, so that position + 1 is the line number."""
    text = _decode(file, _read_bytes(file) or b"\n", encoding, notes)
    if "\0" in text:
        raise UserError(f"{file} holds zero bytes, so it is not a text table. Save it as UTF-8, or set --encoding.")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return pc.split_pattern(pa.array([text.removesuffix("\x1a")], pa.large_string()), "\n").flatten()
