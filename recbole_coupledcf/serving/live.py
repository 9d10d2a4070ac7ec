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


class ReloadingRecommender:
    """A recommender that is loaded again when its model's file, or the file of new ``items``, changes.

    ``recommender`` is replaced in one step, and only by one that has already answered a request. ``refused`` says that
    the newest files could not be loaded.
    """

    def __init__(
        self, run: Path, device: str, model: Model | None, dataset: str | None, items: str | None, encoding: str | None
    ) -> None:
        self.run = run
        self.device = device
        self.model = model
        self.dataset = dataset
        self.items = items
        self.encoding = encoding

        self._tried_versions = self._versions()
        self.recommender = self._load()
        self.loaded_at = time.time()
        self.loads = 1
        self.refused = False

    def _versions(self) -> object:
        """A value that changes when one of the files does."""
        model_version = version_of(find_model_file(self.run, self.model, self.dataset))
        items_version = version_of(self.items) if self.items else None
        return model_version, items_version

    def _load(self) -> Recommender:
        """Load the files and answer one request, which shows that the model works and fills its caches."""
        recommender = load(self.run, self.device, self.model, self.dataset)
        if self.items:
            recommender.add_items(self.items, "fallback", self.encoding)

        model = recommender.model
        first_item = model.items.names[model.items.trained.argmax()]
        history = [first_item] if model.histories() else None
        first_user = model.all_users.names[model.servable.argmax()]
        recommender.recommend(first_user, history=history)
        return recommender

    def refresh(self) -> None:
        """Load the files if they have changed. Whatever goes wrong, the present model goes on serving."""
        versions: object = None  # which it stays if a file is missing
        try:
            versions = self._versions()
            if versions != self._tried_versions:
                self.recommender = self._load()
                self.loaded_at = time.time()
                self.loads += 1
                self.refused = False
                log.info(f"Now serving the new {self.recommender.model.spec.name}.")
        except Exception as error:
            if versions != self._tried_versions:  # warn once for each change
                log.warning(printable(f"Still serving the earlier model. {error}"))
            self.refused = True
        self._tried_versions = versions
