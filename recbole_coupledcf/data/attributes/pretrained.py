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

import numpy as np
from platformdirs import user_cache_path

from recbole_coupledcf.errors import UserError

log = logging.getLogger(__name__)
_PROBE = "A red bicycle, 2 m long. Ein Fahrrad. 自転車"
_BLOCK = 2048  # texts between two writes to the cache, so that an interruption loses little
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
    def __init__(self, name: str) -> None:
        try:
            library = importlib.import_module("sentence_transformers")
        except Exception as error:  # transformers fails in many ways beside a torch that it does not support
            if isinstance(error, ImportError) and error.name == "sentence_transformers":
                raise UserError(f'The text encoder {name} needs: pip install "recbole-coupledcf[text]"') from None
            cause = f"sentence-transformers, which cannot be imported ({error})"
            raise UserError(f"The text encoder {name} needs {cause}. It may need a newer torch.") from None
        self.name = name
        bars = importlib.import_module("transformers.utils.logging")
        if hide_bars := bars.is_progress_bar_enabled() and not sys.stderr.isatty():
            bars.disable_progress_bar()
        try:
            # On the CPU, so that the cache has the same name for any device. Safetensors are no pickles.
            self.model = library.SentenceTransformer(
                name, device="cpu", trust_remote_code=False, model_kwargs={"use_safetensors": True}
            )
        except (OSError, ValueError) as error:
            cause = " ".join(str(error).split())[:300]
            raise UserError(
                f"Cannot load the text encoder {name}: {cause} "
                "Give tfidf, the name of a sentence-transformers model, or a folder that holds one."
            ) from None
        finally:
            if hide_bars:
                bars.enable_progress_bar()
        self.probe = self._encode([_PROBE], "cpu")[0]
        weights = hashlib.sha256(name.encode() + self.probe.tobytes())
        for tensor in self.model.parameters():
            weights.update(tensor.detach().float().numpy().tobytes())
        self.cache = user_cache_path("recbole-coupledcf") / "text" / f"{weights.hexdigest()[:24]}.sqlite"

    def _encode(self, texts: Sequence[str], device: str) -> np.ndarray:
        vectors = self.model.encode(list(texts), device=device, normalize_embeddings=True, show_progress_bar=False)
        return vectors.astype("<f4")

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """``[texts, dimensions]``. Only texts that this model has not embedded before are computed."""
        keys = [hashlib.sha256(text.encode()).digest() for text in texts]
        try:
            self.cache.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.cache, timeout=600)) as cache:
                cache.execute("CREATE TABLE IF NOT EXISTS texts (key BLOB PRIMARY KEY, vector BLOB)")

                def find(key: bytes) -> tuple[bytes]:
                    return cache.execute("SELECT vector FROM texts WHERE key = ?", [key]).fetchone()

                absent = [row for row, key in enumerate(keys) if not find(key)]
                if len(absent) > _BLOCK:
                    log.info(f"Embedding {len(absent):,} texts with {self.name}. They are kept in {self.cache}.")
                for start in range(0, len(absent), _BLOCK):
                    rows = absent[start : start + _BLOCK]
                    vectors = self._encode([texts[row] for row in rows], _DEVICE.get())
                    with cache:
                        pairs = zip((keys[row] for row in rows), map(bytes, vectors), strict=True)
                        cache.executemany("INSERT OR IGNORE INTO texts VALUES (?, ?)", pairs)
                return np.array([np.frombuffer(find(key)[0], "<f4") for key in keys], np.float64)
        except (OSError, sqlite3.Error) as error:
            raise UserError(f"Cannot use the cache {self.cache}: {error}. Remove it, or set XDG_CACHE_HOME.") from None
        finally:
            self.model.cpu()  # training needs the GPU's memory


def load(name: str) -> Pretrained:
    """``name`` is a folder, or a model on the Hugging Face hub."""
    folder = Path(name).expanduser()
    return _load(str(folder.resolve()) if folder.is_dir() else name)


_load = functools.lru_cache(maxsize=2)(Pretrained)
