"""Whom a request's lists are for, and what is known of each."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch import Tensor

from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.data.new_events import joined
from recbole_coupledcf.data.task import TEST, UNUSED
from recbole_coupledcf.errors import UserError
from recbole_coupledcf.scoring.contract import Queries
from recbole_coupledcf.serving.catalogue import Catalogue
from recbole_coupledcf.serving.cold_start import OTHERWISE, visitor_cells
from recbole_coupledcf.serving.ignored import known_rows
from recbole_coupledcf.serving.new_events import label_of, read_events, with_new_ids
from recbole_coupledcf.serving.request import Request
from recbole_coupledcf.store.cold_start import encode
from recbole_coupledcf.store.entity_table import as_ids
from recbole_coupledcf.store.saved_model import SavedModel


@dataclass
class Audience:
    """``rows`` are among ``model.everyone``, and ``history_rows`` among ``histories`` and ``hidden``. Both use 0 for
    none.
    """

    catalogue: Catalogue
    names: np.ndarray
    rows: np.ndarray
    history_rows: np.ndarray
    served: np.ndarray
    """Whom the model can score."""
    histories: Histories | None
    hidden: Histories
    attributes: csr_matrix | None = None
    column = "user_id"

    def queries(self, part: np.ndarray) -> Queries:
        model = self.catalogue.model
        rows = self.rows[part]
        attributes = self.attributes
        known = rows * (rows < len(model.users.ids))
        if attributes is None and (known != rows).any():
            attributes = model.everyone.attributes(rows)
        history = self.histories and self.histories.take(self.history_rows[part])
        return Queries(torch.from_numpy(known).to(model.scorer.device), history, attributes)

    def scores(self, part: np.ndarray) -> Tensor:
        return self.catalogue.model.scorer.scores(self.queries(part), self.catalogue.given)

    def had(self, part: np.ndarray) -> Histories:
        return self.hidden.take(self.history_rows[part])


def audience(catalogue: Catalogue, request: Request, ignored: Counter[str]) -> Audience:
    model = catalogue.model
    users = catalogue.model.everyone
    if request.events is not None:
        found = _with_events(catalogue, request, ignored)
    elif request.user_ids is None and (request.attributes is not None or request.history is not None):
        found = _visitor(catalogue, request, ignored)
    else:
        if request.user_ids is None:
            rows = np.flatnonzero(model.servable[: len(model.users.ids) if request.exclude == "history" else None])
            names = users.names[rows]
        else:
            rows = users.rows(given := as_ids(request.user_ids))
            names = np.where(rows > 0, users.names[rows], np.array(given, object))
        histories = model.histories(TEST if request.exclude == "history" else UNUSED + 1)
        history_rows = rows * (rows < len(model.users.ids))
        hidden = model.hidden(request.exclude)
        found = Audience(catalogue, names, rows, history_rows, model.servable[rows], histories, hidden)
    if request.history is not None:
        _add_history(found, request, ignored)
    if request.unknown == "error" and not found.served.all():
        raise _unserved(model, found)
    return found


def _visitor(catalogue: Catalogue, request: Request, ignored: Counter[str]) -> Audience:
    model = catalogue.model
    nobody = np.zeros(1, np.int64)
    attributes = None
    served = False
    if request.attributes is not None:
        model.require("new_users")
        cells, unknown_values = visitor_cells(model.users.schema, request.attributes)
        if unknown_values and request.unknown == "error":
            raise UserError(f"The new user: {unknown_values[0]}{OTHERWISE}")
        ignored["values"] += len(unknown_values)
        attributes = encode(model.users.schema, cells)
        served = not unknown_values or (bool(cells) and request.unknown == "fallback")
    hidden = model.hidden(request.exclude)
    names = np.array(["new"], object)
    return Audience(catalogue, names, nobody, nobody, np.array([served]), model.histories(), hidden, attributes)


def _add_history(found: Audience, request: Request, ignored: Counter[str]) -> None:
    """An item that training never saw is hidden like the others, but the model cannot read it."""
    model = found.catalogue.model
    task = found.catalogue.model.task
    if len(found.rows) != 1:
        raise UserError("A history is one user's. Give the events of many with --events=FILE.")
    model.require_history(of_cold_users=not found.served[0] or not found.history_rows[0])
    rows = known_rows(found.catalogue.items, request.history, "history", ignored)
    if not len(rows):
        return
    items = rows[found.catalogue.items.trained[rows]]
    baskets = task.events.basket is not None
    ignored["history"] += len(rows) - len(items)
    assert found.histories
    before = found.histories.take(found.history_rows)
    hidden = found.hidden.take(found.history_rows)
    if baskets or not task.kind.keeps_repeats:  # as in training, an item counts once
        items = np.array(list(dict.fromkeys(items[::-1].tolist())), np.int64)[::-1]
    if not task.kind.keeps_repeats and len(before.items):
        before = before.keep(~np.isin(before.items, items))
    found.histories = before.followed_by(model.event_defaults.history(items, baskets))
    hides = request.exclude == "all" or (request.exclude != "none" and task.kind.hides_history)
    found.hidden = hidden.followed_by(Histories(np.array([0, len(rows)]), rows)) if hides else hidden
    skipped = request.unknown == "skip" and ignored["values"] > 0
    found.history_rows = np.zeros(1, np.int64)
    found.served = (found.served | (len(items) > 0)) & (not skipped)


def _with_events(catalogue: Catalogue, request: Request, ignored: Counter[str]) -> Audience:
    """For the users that are named, for ``everyone``, or by default for those with an event."""
    model = catalogue.model
    users = catalogue.model.everyone
    source = request.events
    assert source is not None
    model.require_history(of_cold_users=False)
    if request.exclude == "history":
        raise UserError("exclude=history repeats the test, so it cannot go with events.")
    events = read_events(model, source, {"encoding": request.encoding, **request.event_columns}, [])
    ids = with_new_ids(users, events.user_ids[1:], label_of(source))
    new_events = events.renumbered_as(replace(events, user_ids=ids, item_ids=catalogue.items.ids))
    if not len(new_events):
        raise UserError(
            f"{label_of(source)}: none of its items, such as {events.item_ids[1]!r}, is known to this model."
        )
    ignored["events"] += len(events) - len(new_events)

    servable = np.r_[model.servable, np.zeros(len(ids) - len(users.ids), bool)]
    if request.user_ids is None or request.everyone:
        history_rows = np.union1d(ids.get_indexer(events.user_ids[1:]), np.flatnonzero(servable & request.everyone))
        names = ids.to_numpy()[history_rows]
    else:
        history_rows = ids.get_indexer(names := np.array(as_ids(request.user_ids), object)).clip(0)
    theirs = np.isin(model.task.events.users, history_rows)
    task = replace(model.task, events=model.task.events.take(theirs), phase=model.task.phase[theirs], known_items=0)
    task = joined(task, new_events, model.event_defaults, model.run_options.get("tie_order") == "file")[0]
    histories = task.histories(UNUSED + 1, catalogue.items.trained)
    served = servable[history_rows] | ((histories.lengths[history_rows] > 0) & (not model.scorer.needs_user))
    hidden = Histories.of_rows(task.excluded(request.exclude))
    return Audience(
        catalogue, names, history_rows * (history_rows < len(users.ids)), history_rows, served, histories, hidden
    )


def _unserved(model: SavedModel, found: Audience) -> UserError:
    first = found.served.argmin()
    count = (~found.served).sum()
    more = f" {count - 1:,} more cannot be served either." * bool(count > 1)
    if found.rows[first]:
        return model.unable("new_users", f", and {found.names[first]!r} was held out of training", more + OTHERWISE)
    return UserError(
        f"The user {found.names[first]!r} is unknown to this model.{more} Describe a new one with --attributes, or "
        f"with a --history of items that it trained on.{OTHERWISE}"
    )
