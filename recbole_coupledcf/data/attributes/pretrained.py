"""Embeddings from a sentence-transformers model, kept in the user's cache folder."""

import functools
import hashlib
import importlib
import logging
import sqlite3
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from recbole_coupledcf.errors import UserError

log = logging.getLogger(__name__)
_PROBE = "A red bicycle, 2 m long. Ein Fahrrad. 自転車"
_BLOCK = 2048  # texts between two writes to the cache, so that an interruption loses little
_LOCK_SECONDS = 600  # how long to wait for another process that writes to the cache
_CAUSE_CHARACTERS = 300  # of the library's error, in our message
_DEVICE = ContextVar("device", default="cpu")


@contextmanager
def on(device: str) -> Iterator[None]:
    """Embed texts on that device for a while. All devices share the cache, so a text keeps its first vector."""
    token = _DEVICE.set(device)
    try:
        yield
    finally:
        _DEVICE.reset(token)


class Pretrained:
    """A sentence-transformers model with its cache of embeddings. ``probe`` is its embedding of a fixed sentence."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.model = _open_model(name)
        self.probe = self._encode([_PROBE], "cpu")[0]
        self.cache = user_cache_path("recbole-coupledcf") / "text" / f"{self._digest()}.sqlite"

    def _digest(self) -> str:
        """A digest of the model's name, probe and weights, which names its cache."""
        digest = hashlib.sha256(self.name.encode() + self.probe.tobytes())
        for tensor in self.model.parameters():
            digest.update(tensor.detach().float().numpy().tobytes())
        return digest.hexdigest()[:24]

    def _encode(self, texts: Sequence[str], device: str) -> np.ndarray:
        vectors = self.model.encode(list(texts), device=device, normalize_embeddings=True, show_progress_bar=False)
        return vectors.astype("<f4")

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """``[texts, dimensions]`` embeddings. Only texts that this model has not embedded before are computed."""
        keys = [hashlib.sha256(text.encode()).digest() for text in texts]
        try:
            self.cache.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.cache, timeout=_LOCK_SECONDS)) as cache:
                cache.execute("CREATE TABLE IF NOT EXISTS texts (key BLOB PRIMARY KEY, vector BLOB)")
                self._cache_absent(cache, texts, keys)
                vectors = [np.frombuffer(_cached_row(cache, key)[0], "<f4") for key in keys]
                return np.array(vectors, np.float64)
        except (OSError, sqlite3.Error) as error:
            raise UserError(f"Cannot use the cache {self.cache}: {error}. Remove it, or set XDG_CACHE_HOME.") from None
        finally:
            self.model.cpu()  # training needs the GPU's memory

    def _cache_absent(self, cache: sqlite3.Connection, texts: Sequence[str], keys: Sequence[bytes]) -> None:
        """Embed and store the texts whose keys the cache lacks."""
        absent = [row for row, key in enumerate(keys) if not _cached_row(cache, key)]
        if len(absent) > _BLOCK:
            log.info(f"Embedding {len(absent):,} texts with {self.name}. They are kept in {self.cache}.")

        for start in range(0, len(absent), _BLOCK):
            rows = absent[start : start + _BLOCK]
            vectors = self._encode([texts[row] for row in rows], _DEVICE.get())
            records = [(keys[row], bytes(vector)) for row, vector in zip(rows, vectors, strict=True)]
            with cache:
                cache.executemany("INSERT OR IGNORE INTO texts VALUES (?, ?)", records)


def _cached_row(cache: sqlite3.Connection, key: bytes) -> Any:
    """The cache's row with a text's vector, or None."""
    return cache.execute("SELECT vector FROM texts WHERE key = ?", [key]).fetchone()


def _import_library(encoder_name: str) -> ModuleType:
    """Import sentence-transformers, or say why the encoder cannot be used."""
    try:
        return importlib.import_module("sentence_transformers")
    except Exception as error:  # transformers fails in many ways beside a torch that it does not support
        if isinstance(error, ImportError) and error.name == "sentence_transformers":
            raise UserError(f'The text encoder {encoder_name} needs: pip install "recbole-coupledcf[text]"') from None
        cause = f"sentence-transformers, which cannot be imported ({error})"
        raise UserError(f"The text encoder {encoder_name} needs {cause}. It may need a newer torch.") from None


def _open_model(name: str) -> Any:
    """The ``SentenceTransformer`` of that name. Its progress bars are shown only on a terminal."""
    library = _import_library(name)
    bars = importlib.import_module("transformers.utils.logging")
    hide_bars = bars.is_progress_bar_enabled() and not sys.stderr.isatty()
    if hide_bars:
        bars.disable_progress_bar()
    try:
        # On the CPU, so that the cache has the same name for any device. Safetensors are no pickles.
        return library.SentenceTransformer(
            name, device="cpu", trust_remote_code=False, model_kwargs={"use_safetensors": True}
        )
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split())[:_CAUSE_CHARACTERS]
        raise UserError(
            f"Cannot load the text encoder {name}: {cause} "
            "Give tfidf, the name of a sentence-transformers model, or a folder that holds one."
        ) from None
    finally:
        if hide_bars:
            bars.enable_progress_bar()


def load(name: str) -> Pretrained:
    """The model in the folder ``name``, or of that name on the Hugging Face hub. The last two stay in memory."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        name = str(folder.resolve())
    return _load(name)


_load = functools.lru_cache(maxsize=2)(Pretrained)
