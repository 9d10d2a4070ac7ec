"""Options of a training step."""

import numpy as np
import pytest
import shop


@pytest.mark.parametrize(
    "given",
    [
        {"learner": "sgd", "clip_grad_norm": {"max_norm": 1}},
        {"enable_amp": True},
        {"tuned": False},
        {"sparse_updates": True},
        {"train_neg_sample_args": {"dynamic": True, "candidate_num": 2}},
        {"train_neg_sample_args": {"distribution": "popularity"}},
    ],
    ids=str,
)
def test_training_options_take_effect(data, given):
    losses = []
    for changes in ({}, given):
        training = shop.training(data, learning_rate=0.01, **changes)
        training.fit()
        losses.append([row["loss"] for row in training.progress.curve])
    assert losses[0] != losses[1] and losses[1][1] < losses[1][0]


@pytest.mark.parametrize("model", ["CoupledCFPlus", "LightGCN"])
def test_the_best_epoch_on_validation_is_the_one_kept(data, model):
    training = shop.training(data, model, epochs=30, stopping_step=1, learning_rate=0.05)
    training.fit()
    scores = [row["valid"] for row in training.progress.curve]
    assert training.progress.best_epoch == np.argmax(scores) + 1 == len(scores) - 2
    assert training.evaluate(training.valid_task).metrics["ndcg@10"] == max(scores)
