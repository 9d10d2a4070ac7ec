"""The model that a server answers with, which follows its files."""

import logging
import time
from pathlib import Path

from recbole_coupledcf.errors import printable
from recbole_coupledcf.options.own_models import Model
from recbole_coupledcf.serving.recommender import Recommender, load
from recbole_coupledcf.store.finding import find_model_file
from recbole_coupledcf.tables.sources import version_of

log = logging.getLogger(__name__)


class Live:
    """``recommender`` is replaced in one step, and only by one that has already answered a request."""

    def __init__(
        self, run: Path, device: str, model: Model | None, dataset: str | None, items: str | None, encoding: str | None
    ) -> None:
        self.run = run
        self.device = device
        self.model = model
        self.dataset = dataset
        self.items = items
        self.encoding = encoding
        self.refused = False
        self._tried = self._versions()
        self.recommender = self._load()
        self.loaded_at = time.time()
        self.loads = 1

    def _versions(self) -> object:
        return version_of(find_model_file(self.run, self.model, self.dataset)), self.items and version_of(self.items)

    def _load(self) -> Recommender:
        recommender = load(self.run, self.device, self.model, self.dataset)
        if self.items:
            recommender.add_items(self.items, "fallback", self.encoding)
        model = recommender.model
        history = [model.items.names[model.items.trained.argmax()]] if model.histories() else None
        recommender.recommend(model.everyone.names[model.servable.argmax()], history=history)
        return recommender

    def refresh(self) -> None:
        """Load the files if they have changed. Whatever goes wrong, the present model goes on serving."""
        versions: object = None
        try:
            if (versions := self._versions()) != self._tried:
                self.recommender = self._load()
                self.loaded_at = time.time()
                self.loads = self.loads + 1
                self.refused = False
                log.info(f"Now serving the new {self.recommender.model.spec.name}.")
        except Exception as error:
            if versions != self._tried:
                log.warning(printable(f"Still serving the earlier model. {error}"))
            self.refused = True
        self._tried = versions
