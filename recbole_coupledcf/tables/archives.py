"""Getting at a public data set's files: in a folder, in a zip archive, or by download."""

import hashlib
import http.client
import urllib.request
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from tqdm import tqdm

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.tables import limits
from recbole_coupledcf.tables.text import File, reading


@contextmanager
def members(source: Path) -> Iterator[dict[str, File]]:
    """Yield the files of a folder and its subfolders, of a zip archive, or the one file, by lower-case name."""
    if source.is_dir():
        yield {file.name.lower(): file for file in [*source.glob("*/*"), *source.glob("*")] if file.is_file()}
    elif source.suffix.lower() == ".zip" or zipfile.is_zipfile(source):
        with reading(source), zipfile.ZipFile(source) as archive:
            limits.check_size(str(source), sum(entry.file_size for entry in archive.infolist()), whole=True)
            names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
            yield {PurePosixPath(name).name.lower(): zipfile.Path(archive, name) for name in names}
    elif source.exists():
        yield {source.name.lower(): source}
    else:
        raise UserError(f"{source} does not exist.")


def download(url: str, md5: str, target: Path, remedy: str) -> None:
    """Save ``url`` as ``target`` and check its checksum. ``remedy`` ends the message if that fails."""
    digest = hashlib.md5(usedforsecurity=False)
    try:
        with (
            urllib.request.urlopen(url, timeout=30) as response,
            target.open("wb") as file,
            tqdm(total=response.length, desc=target.name, unit="B", unit_scale=True, disable=None) as progress,
        ):
            while block := response.read(2**16):
                digest.update(block)
                progress.update(file.write(block))
                limits.check_size(url, file.tell(), whole=True)
    except (OSError, http.client.HTTPException) as error:
        raise UserError(f"Cannot download {url} ({getattr(error, 'reason', error)}). {remedy}") from None
    if digest.hexdigest() != md5:
        raise UserError(f"The download from {url} has the MD5 checksum {digest.hexdigest()}, not {md5}. {remedy}")
