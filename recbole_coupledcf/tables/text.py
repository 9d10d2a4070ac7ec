"""From a file, plain or compressed, to its lines of text, a block at a time."""

import codecs
import gzip
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import pyarrow as pa
import pyarrow.compute as pc

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.tables import limits
from recbole_coupledcf.tables.column import TEXT

File = Path | zipfile.Path
SAMPLE_ROWS = 100  # from which a file's layout is told
_SAMPLE = re.compile(rf"(?:[\r\n]*+[^\r\n]++){{{SAMPLE_ROWS + 1}}}")
_BLOCK_BYTES = 8 * 2**20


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


def _survey(file: File, stream: IO[bytes]) -> bytes:
    """Refuse a file that is past the limits. Returns the first lines that are not UTF-8, to tell its encoding by."""
    size, rows, foreign, unfinished = 0, 0, b"", b""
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
        end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1 if len(block) == limits.LINE_BYTES else len(block)
        foreign, unfinished = foreign or _unless_utf8(unfinished + block[:end]), block[end:]
    return foreign or _unless_utf8(unfinished)


def _unless_utf8(lines: bytes) -> bytes:
    return b"" if lines.isascii() or len(lines.decode(errors="ignore").encode()) == len(lines) else lines


def _encoding_of(file: File, sample: bytes, notes: list[str]) -> str:
    from bs4.dammit import UnicodeDammit

    decoded = UnicodeDammit(sample or b"\n", user_encodings=["utf-8", "windows-1252"])
    if decoded.contains_replacement_characters:
        raise UserError(f"{file} is not utf-8 text. Save it as UTF-8, or name its encoding with --encoding.")
    if not (used := codecs.lookup(decoded.original_encoding or "utf-8").name).startswith("utf"):
        notes.append(f"{file} is not utf-8 and was read as {used}; set --encoding if its letters look wrong.")
    return used


def _decoded(file: File, named: str | None, notes: list[str]) -> Iterator[str]:
    """A named encoding is strict: only a byte-order mark overrules it."""
    from bs4.dammit import EncodingDetector  # slow to import, and not needed to serve

    with _unpacked(file) as stream:
        rest, marked = EncodingDetector.strip_byte_order_mark(start := stream.read(8))
        stream.seek(0)
        sample = _survey(file, stream)
        encoding = (marked if named or marked != "utf-8" else None) or named or _encoding_of(file, sample, notes)
        stream.seek(len(start) - len(rest))
        line = 1
        try:
            "".encode(encoding)  # refuses codecs that are not for text
            decoder = codecs.getincrementaldecoder(encoding)()
            while block := stream.read(_BLOCK_BYTES):
                yield decoder.decode(block)
                line += block.count(b"\n")
            yield decoder.decode(b"", final=True)
        except LookupError:
            raise UserError(f"Unknown encoding {named!r}. Use a name such as utf-8, cp1252, big5 or gbk.") from None
        except UnicodeError as error:
            line += getattr(error, "object", b"").count(b"\n", 0, getattr(error, "start", 0))
            remedy = "Correct --encoding." if named else "Save it as UTF-8, or name its encoding with --encoding."
            raise UserError(f"{file}, line {line}: the text is not {named or encoding}. {remedy}") from None


def read_lines(file: File, encoding: str | None, notes: list[str]) -> Iterator[pa.Array]:
    """Yield the lines of ``file`` without their ends, in one or more blocks. Blank lines are kept, to be counted."""
    text = ""
    for piece in _decoded(file, encoding, notes):
        if "\0" in piece:
            raise UserError(f"{file} holds zero bytes, so it is not a text table. Save it as UTF-8, or set --encoding.")
        if len(text) >= _BLOCK_BYTES // 4 and _SAMPLE.match(text):
            body = text.rstrip("\r")  # a line feed may follow
            end = max(body.rfind("\n"), body.rfind("\r")) + 1
            yield _lines(text[:end])[:-1]
            text = text[end:]
        text += piece
    yield _lines(text.removesuffix("\x1a"))


def _lines(text: str) -> pa.Array:
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return pc.split_pattern(pa.array([text], TEXT), "\n").flatten()
