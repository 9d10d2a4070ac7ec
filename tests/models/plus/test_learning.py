"""What CoupledCFPlus learns from data in which one pattern has been planted."""

from dataclasses import replace

import numpy as np
import pytest
import shop
import torch

from recbole_coupledcf import load
from recbole_coupledcf.data.history import Histories
from recbole_coupledcf.scoring.contract import Queries

PLUS = "CoupledCFPlus"


def test_it_learns_order_and_ratings_where_only_they_tell(write_histories, fitted):
    """Each item leads to the next one if it is liked, and to the fifth after it if it is not."""
    random = np.random.default_rng(0)
    ratings = random.choice([1, 5], (200, 9))
    first_items = random.integers(60, size=200)
    steps = np.where(ratings[:, :-1] == 5, 1, 5)
    data = write_histories(np.c_[first_items, steps].cumsum(1) % 60, ratings)

    training = fitted(data, epochs=15, train_batch_size=128, dropout_prob=0.0, topk=1, learning_rate=0.01)
    assert training.test().metrics["hit@1"] > 0.8  # half, for a model that reads no ratings


def test_it_learns_when_an_item_is_due_again(write_histories, fitted):
    """Users go round four items of their own, so the next is the one that they had longest ago."""
    random = np.random.default_rng(0)
    lists = [np.resize(random.permutation(100)[:4], random.integers(9, 14)) for _ in range(100)]
    training = fitted(write_histories(lists), protocol="next-basket", topk=1)
    assert training.test().metrics["hit@1"] > 0.9


def test_it_learns_what_a_dislike_says(write_histories, fitted):
    """Some like a whole group. Others like three common items, dislike one of a group, and then like its others."""
    random = np.random.default_rng(0)
    groups = [10 + 6 * random.integers(8) + random.permutation(6) for _ in range(200)]
    lists = groups[:80] + [[0, 1, 2, *group[:4]] for group in groups[80:]]
    ratings = [[5] * 6] * 80 + [[5, 5, 5, 1, 5, 5, 5]] * 120
    training = fitted(write_histories(lists, ratings), threshold=3, history_length=0)

    ids = training.data.task.events.item_ids
    liked = Histories.of_lists([ids.get_indexer(["0", "1", "2"])])
    disliked = Histories.of_lists([ids.get_indexer(["10"])])
    query = Queries(torch.tensor([0]), replace(liked, disliked=disliked))
    scores = training.built.scorer().scores(query)[0]
    scores[ids.get_indexer(["[PAD]", "0", "1", "2", "10"])] = -torch.inf
    assert set(ids[scores.topk(5).indices]) == {"11", "12", "13", "14", "15"}


def test_an_unsold_item_like_a_users_own_reaches_their_list(tmp_path):
    frames = shop.planted()
    frames["item"].loc[60] = [60, 3]
    run = shop.train(shop.write(tmp_path, frames), tmp_path / "run", PLUS, epochs=6)
    lists = load(run.path).recommend(k=5)

    with_new_item = lists[lists["item_id"] == "60"].astype({"user_id": int})
    ranks = with_new_item.set_index("user_id")["rank"].reindex(range(150))
    in_its_club = frames["user"]["club:token"] == 3
    assert ranks[in_its_club].notna().all()
    assert not (ranks[~in_its_club] < 5).any()  # each user has four items of their own aisle left


@pytest.mark.parametrize("protocol", ["cold-users", "cold-items"])
def test_it_beats_popularity_where_attributes_matter(tmp_path, protocol):
    data = shop.write(tmp_path, shop.tables(300, 200, 20, coupling=4))
    plus = shop.train(data, tmp_path / PLUS, PLUS, protocol=protocol)
    popularity = shop.train(data, tmp_path / "Pop", "Pop", protocol=protocol)
    assert plus.test["ndcg@10"] > 1.1 * popularity.test["ndcg@10"]
