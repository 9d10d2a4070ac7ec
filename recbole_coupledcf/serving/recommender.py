"""Recommendations from a saved model, in the user's own ids."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from recbole_coupledcf.errors import UserError, unknown
from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.topk import top_k
from recbole_coupledcf.serving.newcomers import encode, with_new_items
from recbole_coupledcf.serving.saved import Roster, SavedModel, read_model
from recbole_coupledcf.splitting.split import TEST

_PAIRS_PER_BLOCK = 1 << 20
_EXCLUDE = ("all", "history", "none")


def load(path: str | Path, device: str = "cpu") -> "Recommender":
    """Open the model in a run's folder. The data files are not needed."""
    if device != "cpu" and device not in ["cuda", *(f"cuda:{n}" for n in range(torch.cuda.device_count()))]:
        raise unknown("device", device, ["cpu", "cuda"])
    if device != "cpu" and not torch.cuda.is_available():
        raise UserError("There is no CUDA device. Use the device cpu.")
    return Recommender(read_model(Path(path).expanduser(), torch.device(device)))


class Recommender:
    def __init__(self, model: SavedModel) -> None:
        self.model = model
        self.serves_new_users = model.name == "CoupledCFPlus"
        self.serves_new_items = self.serves_new_users and model.options["item_id_dropout"] > 0
        self._device = model.users.entities.ids.device
        self._trained_users = model.users.entities.ids.cpu().numpy() > 0
        self._rank = model.network.ranker(model.items.entities)
        self._hidden = self._hidden_items(model.items, None)

    def recommend(self, users: Iterable[Any] | str | int | None = None, k: int = 10, **choices: Any) -> pd.DataFrame:
        """All the rows of ``stream``, which describes the arguments, in one frame."""
        blocks = list(self.stream(users, k, **choices))
        return blocks[0] if len(blocks) == 1 else pd.concat(blocks, ignore_index=True)

    def stream(
        self,
        users: Iterable[Any] | str | int | None = None,
        k: int = 10,
        *,
        attributes: Mapping[str, Any] | None = None,
        exclude: str = "all",
        allowed: Iterable[Any] | None = None,
        new_items: str | Path | pd.DataFrame | None = None,
        titles: bool = False,
    ) -> Iterator[pd.DataFrame]:
        """The columns ``user_id``, ``item_id``, ``rank`` and ``score``: up to ``k`` rows a user, in blocks of users.

        ``users`` is one id, several, or None for everyone. ``attributes`` describes a new user instead.
        ``exclude`` hides ``all`` of a user's items, only the ``history`` that the test hid, or ``none``.
        ``allowed`` limits the items, and ``new_items`` adds some from a file or frame of their attributes.
        """
        model = self.model
        if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
            raise UserError(f"k must be a whole number of at least 1, not {k!r}.")
        if exclude not in _EXCLUDE:
            raise unknown("value of exclude", exclude, _EXCLUDE)
        if titles and model.titles is None:
            raise UserError("This model has no titles. Train it with --title_field=COLUMN.")
        items, rank, names = model.items, self._rank, model.titles or []
        if new_items is not None:
            self._require(self.serves_new_items, "items")
            items, new_names = with_new_items(items, new_items)
            rank, names = model.network.ranker(items.entities), names + new_names
        hidden = self._hidden if new_items is None and allowed is None else self._hidden_items(items, allowed)
        if attributes is None:
            rows, everyone, user_ids = self._user_rows(users), model.users.entities, model.users.ids.to_numpy()
        else:
            if users is not None:
                raise UserError("Give either users or the attributes of a new one, not both.")
            self._require(self.serves_new_users, "users")
            rows, user_ids = np.zeros(1, np.int64), np.array(["new"], dtype=object)  # row 0 has no interactions
            everyone = Entities.of(rows, encode(model.users.schema, [("The new user", attributes)])).to(self._device)

        step = max(1, _PAIRS_PER_BLOCK // len(items.ids))
        for start in range(0, max(len(rows), 1), step):
            block = rows[start : start + step]
            scores = rank(everyone.take(torch.from_numpy(block).to(self._device)))
            if scores.amax(1).isnan().any():
                raise UserError("The model's scores hold NaN, so they cannot be ranked.")
            scores.index_fill_(1, hidden, -torch.inf)
            if exclude != "none":
                scores[self._seen(block, exclude)] = -torch.inf
            values, best = (part.cpu().numpy() for part in top_k(scores, int(k)))
            owner, place = np.nonzero(values > -np.inf)
            chosen = best[owner, place]
            columns = {"user_id": user_ids[block[owner]], "item_id": items.ids.to_numpy()[chosen], "rank": place + 1}
            columns["score"] = values[owner, place]
            if titles:
                columns["title"] = [names[item] for item in chosen]
            yield pd.DataFrame(columns, copy=False)

    def _require(self, served: bool, what: str) -> None:
        if not served:
            raise UserError(
                f"This {self.model.name} was not trained to serve new {what}. Train CoupledCFPlus with its defaults."
            )

    def _user_rows(self, users: Iterable[Any] | str | int | None) -> np.ndarray:
        served = self._trained_users | self.serves_new_users
        if users is None:
            return np.flatnonzero(served[1:]) + 1
        rows = self.model.users.find(users, "user")
        if not served[rows].all():
            self._require(
                False, f"users, and {self.model.users.ids[rows[~served[rows]][0]]!r} was held out of training"
            )
        return rows

    def _hidden_items(self, items: Roster, allowed: Iterable[Any] | None) -> torch.Tensor:
        shown = (items.entities.ids.cpu().numpy() > 0) | self.serves_new_items
        shown[0] = False
        if allowed is not None:
            rows = items.find(allowed, "item")
            if not shown[rows].all():
                self._require(False, f"items, and {items.ids[rows[~shown[rows]][0]]!r} was held out of training")
            shown &= np.isin(np.arange(len(shown)), rows)
        return torch.from_numpy(np.flatnonzero(~shown)).to(self._device)

    def _seen(self, users: np.ndarray, exclude: str) -> tuple[torch.Tensor, ...]:
        pairs = self.model.interactions
        starts, counts = pairs.indptr[users], pairs.indptr[users + 1] - pairs.indptr[users]
        cells = np.arange(counts.sum()) + (starts - counts.cumsum() + counts).repeat(counts)
        seen = np.stack([np.arange(len(users)).repeat(counts), pairs.indices[cells]])
        if exclude == "history":
            seen = seen[:, pairs.data[cells] - 1 < TEST]
        return tuple(torch.from_numpy(seen).to(self._device))
