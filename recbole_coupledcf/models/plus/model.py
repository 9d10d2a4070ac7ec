"""CoupledCFPlus: how it trains. ``nn/plus.py`` has the network."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from recbole.config import Config
from recbole.data import Interaction
from torch import Tensor

from recbole_coupledcf.adapters.dataset import histories_of, kind_of
from recbole_coupledcf.adapters.features import TRAINING_ROW
from recbole_coupledcf.adapters.windows import WINDOW
from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.models.base import AttributeRecommender
from recbole_coupledcf.models.plus.inner_holdout import InnerHoldout
from recbole_coupledcf.models.plus.inner_split import inner_split
from recbole_coupledcf.models.plus.mixer import gap_marks, rating_marks
from recbole_coupledcf.models.plus.network import PlusNetwork
from recbole_coupledcf.models.plus.options import PlusOptions
from recbole_coupledcf.nn.layers import softmax_kernel_fits
from recbole_coupledcf.nn.softmax import CandidateSampler, softmax_loss
from recbole_coupledcf.nn.timeline import Block, Timeline
from recbole_coupledcf.runtime.devices import upload
from recbole_coupledcf.scoring.contract import Items, Queries

_HELD_OUT_USERS = 5000
_HELD_OUT_BASKETS = 20_000  # repeats have more weights to fit, and any last basket left in would flatter popularity
_SHUFFLES = 1 << 30  # random keys, among which the events of one moment each draw one
_BUSY_USER_POWER = -0.3  # an event's weight, as a power of its user's events


class CoupledCFPlus(AttributeRecommender):
    """Predicts each interaction from those before it, with a sampled softmax.

    Item ids are hidden at random during training, so that attributes alone can stand in for a new item.
    """

    network: PlusNetwork
    options: PlusOptions
    histories: Histories
    marks: Tensor
    event_weights: Tensor
    counted = tuple(f"network.{name}" for name in ("counts.", "new_users.", "log_popularity", "latest"))
    """What is computed from the data, and so anew in an update."""

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        network = self.network
        table = self.tables["item"]
        kind = kind_of(dataset)
        self.predicts_labels = kind.predicts_labels
        self.window_length = self.options.history_length if network.mixer else 0
        self._task = getattr(dataset, "training_task", None)
        self._run_options = getattr(config, "options", None)
        self.histories = histories = histories_of(dataset)
        events = np.bincount(histories.items, minlength=len(self.items))
        self.candidates = CandidateSampler(events, table.warm, self.options.softmax_candidates)
        if not self.predicts_labels:
            logs = np.log((events + 1) / (events + 1)[table.warm].mean()) * (0.5 if network.mixer else 1)
            network.log_popularity[1:] = torch.from_numpy(logs[1:])
        rows = dataset.inter_matrix("csr") if self.predicts_labels else histories.matrix(len(events))
        network.new_users.fit(rows, self.users, self.items, self.options.new_user_l2)
        del rows
        network.latest.copy_(torch.from_numpy(histories.latest(network.summed)))
        if network.mixer:
            network.mixer.fit_ratings(histories)
        if network.counts:
            network.counts.fit(histories, table, self.options, self.device)
        self.timeline = Timeline(histories, len(events), hides=kind.hides_history)
        marks = torch.zeros(len(histories.items), 2 if network.mixer else 0, dtype=torch.int8)
        self.register_buffer("marks", marks, persistent=False)
        self.register_buffer("event_weights", torch.zeros(len(marks)), persistent=False)
        self._columns = self._event_columns()
        for block in self.timeline.blocks():
            self._describe_events(block, torch.arange(block.events.start, block.events.stop), trained_on=True)

    def adjust(self, options: PlusOptions, config: Config, dataset: Any) -> PlusOptions:
        ranks = not kind_of(dataset).predicts_labels
        # Where held-out items are drawn at random, a user's latest items say nothing special about them.
        timed = getattr(dataset, "timed", config["eval_args"]["order"] == "TO") and ranks
        blend = options.blend and hasattr(dataset, "training_task") and ranks
        return options.model_copy(update={"history_length": options.history_length * timed, "blend": blend})

    def _event_columns(self) -> dict[str, Tensor]:
        """What an epoch's order and marks are made from, in the order of the ``histories``."""
        values = self.histories.values
        columns = {"item": self.histories.items} | {name: values[name] for name in ("time", "basket") if name in values}
        if self.network.mixer and "rating" in values:
            edges = self.network.mixer.rating_edges.numpy()
            blocks = (part.values["rating"] for _, _, part in self.histories.blocks())
            columns["rating"] = np.concatenate([rating_marks(ratings, edges).astype(np.int8) for ratings in blocks])
        return {name: torch.from_numpy(np.require(column, requirements="W")) for name, column in columns.items()}

    def _describe_events(self, block: Block, order: Tensor, trained_on: Tensor | bool) -> None:
        """Set the weights and marks of a block, whose events now stand in that ``order``."""
        lengths = self.timeline.starts.diff()[block.owners]
        self.event_weights[block.events] = lengths.double() ** _BUSY_USER_POWER * trained_on
        marks = self.marks[block.events]
        if self.network.mixer and "time" in self._columns:
            marks[1:, 0] = gap_marks(self._columns["time"][order], block.owners, torch)
        if "rating" in self._columns:
            marks[:, 1] = self._columns["rating"][order]

    @cached_property
    def inner_holdout(self) -> InnerHoldout | None:
        """None without a blend, or with too few events to hold any out."""
        if not (self.network.blend and self._task and self._run_options):
            return None
        most = _HELD_OUT_BASKETS if "basket" in self.histories.values else _HELD_OUT_USERS
        task, asked = inner_split(self._task, self._run_options, most)
        return (
            InnerHoldout(task, asked, self.users, self.items, self.tables["item"], self.options) if len(asked) else None
        )

    def begin_epoch(self, holding_out: bool) -> None:
        """Leave out the rehearsal's events or take them in, and put events of one moment in a new order."""
        if self.predicts_labels:
            return
        device = self.marks.device
        self._columns = {name: column.to(device) for name, column in self._columns.items()}
        withheld = (
            self.inner_holdout.withheld if holding_out and self.inner_holdout else np.zeros(len(self.marks), bool)
        )
        for block in self.timeline.blocks():
            left_out = upload(withheld[block.events], device)
            order = self._sort_keys(block, left_out).sort(stable=True).indices
            trained_on = ~left_out[order]
            order += block.events.start
            self.timeline.arrange(block, self._columns["item"][order], trained_on)
            self._describe_events(block, order, trained_on)

    def _sort_keys(self, block: Block, left_out: Tensor) -> Tensor:
        """Keys that put each user's ``left_out`` events last, so that no other event is predicted from them."""
        keys = 2 * block.owners + left_out
        moments = self._columns.get("basket", self._columns.get("time"))
        if moments is None or not (self.network.mixer and self._run_options and self._run_options.tie_order != "file"):
            return keys
        moments = moments[block.events]
        changes = (moments[1:] != moments[:-1]) | (block.owners[1:] != block.owners[:-1])
        numbers = F.pad(changes.long(), (1, 0)).cumsum(0)
        # A user's moments have consecutive numbers. Each user is moved up by their start, to leave room for a shift.
        starts = self.timeline.starts
        places = starts[block.owners] + numbers + left_out * starts.diff()[block.owners]
        return places * _SHUFFLES + torch.randint_like(places, _SHUFFLES)

    def _vectors_before(self, users: Tensor, ends: Tensor) -> Tensor:
        earlier, own = self.timeline.before(users, ends, self.network.history_length)
        latest = self.timeline.items[earlier] * own
        marks = self.marks[earlier].long()
        return self.network.user_vectors(self.users.take(users), self.items, latest, marks)

    def _pair_scores(self, users: Tensor, items: Tensor) -> Tensor:
        """In training, this is the learned score alone, which has a gradient."""
        if self.predicts_labels:
            return super()._pair_scores(users, items)
        if self.training:
            vectors, prior = self.network.item_vectors(self.items.take(items))
            return (self._vectors_before(users, self.timeline.starts[users + 1]) * vectors).sum(1) + prior
        users, owners = users.unique(return_inverse=True)
        return self._scorer().pair_scores(Queries(users), owners, Items(items))

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        if self.predicts_labels:
            return F.binary_cross_entropy_with_logits(self.predict(interaction), interaction[self.LABEL])
        if WINDOW in interaction:
            return self.window_loss(interaction[WINDOW])
        if TRAINING_ROW in interaction:  # our training set is grouped by user, like the timeline
            events = interaction[TRAINING_ROW]
        else:
            positive = interaction[self.LABEL] > 0 if self.LABEL in interaction else slice(None)
            events = self.timeline.find(interaction[self.USER_ID][positive], interaction[self.ITEM_ID][positive])
        vectors = self._vectors_before(self.timeline.owners(events), events)
        return self._loss(vectors, events[:, None], self.event_weights[events])

    def window_loss(self, window: Tensor) -> Tensor:
        inputs = (window - 1).clamp(min=0)
        users = self.users.take(self.timeline.owners(window[:, 0]))
        vectors = self.network.window_vectors(users, self.items, self.timeline.items[inputs], self.marks[inputs].long())
        return self._loss(vectors, window, (self.event_weights[window] * window.sign()).flatten())

    def _loss(self, vectors: Tensor, events: Tensor, weights: Tensor) -> Tensor:
        """``events [windows, positions]`` are the targets of the users' ``vectors``."""
        targets = self.timeline.items[events.flatten()]
        (drawn, log_chances) = self.candidates.draw()
        items = self.items.take(torch.cat([targets, drawn]))
        shown = torch.rand(len(items), device=drawn.device) >= self.options.item_id_dropout
        (own, shared), (own_prior, prior) = (
            part.split([len(targets), len(drawn)])
            for part in self.network.item_vectors(replace(items, ids=items.ids * shown))
        )
        bias = prior - log_chances
        compiled = softmax_kernel_fits(self.network.q, len(targets))
        if self.network.mixer:
            bias = self.timeline.without_own_items(events, drawn, bias, compiled)
        scores = (vectors * own).sum(1) + own_prior
        weights = weights / weights.sum().clamp(min=1e-6)
        return softmax_loss(vectors, scores, targets, weights, drawn, shared, bias, compiled)
