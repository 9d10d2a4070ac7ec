"""The protocol ``ctr``, against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import shop
import torch
from sklearn.metrics import log_loss, roc_auc_score

from recbole_coupledcf import UserError, load
from recbole_coupledcf.adapters.features import Joiner
from recbole_coupledcf.data.task import TEST
from recbole_coupledcf.options.registry import registry

CLICKS = {"protocol": "ctr", "learning_rate": 0.01}


@pytest.fixture(scope="module")
def clicks(tmp_path_factory):
    """Users are shown items of their own group and of others, and mostly click the first."""
    frames, random = shop.planted(users=100), np.random.default_rng(0)
    shown = pd.concat([frames["inter"], frames["inter"].assign(**{"item_id:token": random.integers(60, size=800)})])
    own = frames["user"]["club:token"].to_numpy()[shown["user_id:token"]] == shown["item_id:token"].to_numpy() // 12
    frames["inter"] = shown.assign(**{"clicked:token": np.where(own ^ (random.random(1600) < 0.05), "yes", "no")})
    return shop.write(tmp_path_factory.mktemp("clicks"), frames)


@pytest.mark.parametrize("model", ["DeepFM", "Pop"])
def test_metrics_equal_scikit_learns(clicks, model):
    split = {"eval_args": {"split": {"RS": [5, 1, 4]}}, "eval_batch_size": 300}
    training = shop.training(clicks, model, **CLICKS, **split)
    training.fit()
    rows = training.data.task.events.take(training.data.task.phase == TEST)
    evaluation = training.test()
    batch = Joiner(training.built.dataset, "cpu")(torch.tensor(rows.users).long(), torch.tensor(rows.items).long())
    scores = training.model.predict(batch).detach().double()
    frame = pd.DataFrame({"label": rows.label, "probability": scores.sigmoid() if model == "Pop" else scores})
    mixed = [own for _, own in frame.groupby(rows.users) if own["label"].nunique() == 2]
    by_user = [roc_auc_score(own["label"], own["probability"]) for own in mixed]
    expected = {
        "auc": roc_auc_score(frame["label"], frame["probability"]),
        "gauc": np.average(by_user, weights=[own["label"].sum() for own in mixed]),
        "logloss": log_loss(frame["label"], frame["probability"]),
    }
    assert evaluation.metrics == pytest.approx(expected, abs=2e-6)
    per_user = evaluation.per_user().set_index("user_id")
    assert per_user.mean().to_dict() == pytest.approx(expected, abs=2e-6)
    without = [roc_auc_score(*frame[rows.users != user].to_numpy().T) for user in np.unique(rows.users)]
    assert per_user["auc"].sem() == pytest.approx(np.std(without) * np.sqrt(len(without) - 1), rel=0.1)  # a jackknife


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", [name for name, spec in registry().items() if spec.family == "context" and "labels" in spec.inputs]
)
def test_every_context_aware_model_learns_clicks(clicks, name):
    given = {"epochs": 6} | {"xDeepFM": {"cin_layer_size": [8, 8]}, "EulerNet": {"epochs": 20}}.get(name, {})
    training = shop.training(clicks, name, **CLICKS, train_batch_size=128, **given)
    training.fit()
    metrics = training.test().metrics
    if name == "LR":  # which can learn only popularity
        assert metrics["gauc"] > 0.6
    else:
        assert metrics["auc"] > 0.75


def test_a_run_from_recboles_options(data, tmp_path):
    given = {"metrics": ["AUC", "LogLoss"], "valid_metric": "LogLoss", "threshold": {"rating": 4}}
    result = shop.train(data, tmp_path / "a", "Pop", **given)
    inter = shop.tables()["inter"]
    assert (result.protocol, result.popularity, result.valid_score_bigger) == ("ctr", result.test, False)
    assert result.dataset["interactions"] == (inter["rating:float"] >= 4).sum()
    shown = set(inter[inter["user_id:token"] == "u1"]["item_id:token"])
    assert not shown & set(load(result.path).recommend("u1", k=40)["item_id"])
    by_time = shop.train(
        shop.write(tmp_path, shop.dated()), tmp_path / "b", protocol="time", threshold=4, eval_args={"mode": "labeled"}
    )
    assert set(by_time.test) == {"auc", "gauc", "logloss"}


def test_what_cannot_be_predicted(data):
    with pytest.raises(UserError, match="--threshold=4"):
        shop.data(data, protocol="ctr")
    with pytest.raises(UserError, match="EASE does not predict labels"):
        shop.options(data, "EASE", protocol="ctr")
    with pytest.raises(UserError, match="--protocol=ctr has it"):
        shop.options(data, protocol="full", metrics=["AUC"])
