"""Synthetic data and short runs for the tests."""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_coupledcf import run
from recbole_coupledcf.options.resolve import dataset_folder, resolve

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = [sys.executable, str(ROOT / "run.py")]
ENV = os.environ | {"OMP_NUM_THREADS": "1"}
OURS = ["CoupledCF", "lCoupledCF", "gCoupledCF", "DeepCF", "CoupledCFPlus"]
QUICK = {"epochs": 2, "train_batch_size": 256, "show_progress": False, "threads": 1, "device": "cpu"}
SMALL = {"S3Rec": {"pretrain_epochs": 1}, **{name: {"reranker_CAN_NUM": 5} for name in ("SASRecCPR", "GRU4RecCPR")}}
SMALL |= {"RaCT": {"metrics_k": 5}, "xDeepFM": {"cin_layer_size": [4, 4]}, "NNCF": {"num_conv_kernel": 4}}
TAGS = ["books", "food", "music", "toys"]


def tables(users=60, items=40, each=12, coupling=0.0, seed=0):
    """With ``coupling``, users in the north favour items whose first tag is music."""
    random = np.random.default_rng(seed)
    region = random.choice(["north", "south", "west"], users)
    first = np.arange(items) % len(TAGS)
    appeal = random.normal(0, 0.7, items) + coupling * np.outer(region == "north", first == 2)
    chosen = np.argsort(-appeal - random.gumbel(size=appeal.shape), axis=1)[:, :each]
    return {
        "inter": pd.DataFrame(
            {
                "user_id:token": [f"u{user}" for user in range(users) for _ in range(each)],
                "item_id:token": [f"i{item}" for item in random.permuted(chosen, axis=1).ravel()],
                "rating:float": random.integers(1, 6, users * each),
                "timestamp:float": 1_700_000_000 + np.arange(users * each),  # too close for float32
            }
        ),
        "user": pd.DataFrame(
            {
                "user_id:token": [f"u{user}" for user in range(users)],
                "age:float": random.integers(18, 70, users),
                "region:token": region,
            }
        ),
        "item": pd.DataFrame(
            {
                "item_id:token": [f"i{item}" for item in range(items)],
                "title:token": [f"=Thing{item}" for item in range(items)],
                "tags:token_seq": [TAGS[tag] + " sale" * (item % 3 == 0) for item, tag in enumerate(first)],
                "price:float": np.exp(random.normal(3, 2, items)).round(2),
                "size:float_seq": [f"{a} {b}" for a, b in random.integers(1, 9, (items, 2))],
            }
        ),
    }


def write(parent, frames=None):
    """Write the data set ``shop`` and return its ``data_path``."""
    (parent / "shop").mkdir(parents=True, exist_ok=True)
    for suffix, frame in (frames or tables()).items():
        frame.to_csv(parent / "shop" / f"shop.{suffix}", sep="\t", index=False)
    return parent


def options(data_path, model="CoupledCF", **given):
    return resolve(model, "shop", None, QUICK | {"data_path": str(data_path)} | given)


def resolve_folder(data_path):
    return dataset_folder(options(data_path))


def data(data_path, **given):
    from recbole_coupledcf.experiment.run import load_data

    return load_data(options(data_path, **given))


def training(data_path, model="CoupledCF", **given):
    from recbole_coupledcf.experiment.run import load_data
    from recbole_coupledcf.training.training import Training

    resolved = options(data_path, model, **given)
    return Training(resolved, load_data(resolved))


def train(data_path, output, model="CoupledCF", **given):
    return run(model, "shop", config_dict=QUICK | {"data_path": str(data_path), "output": str(output)} | given)


def flags(data_path, **given):
    return [f"--{key}={value}" for key, value in (QUICK | {"dataset": "shop", "data_path": data_path} | given).items()]


def pairs(task, phase):
    users, items = task.matrix(phase).nonzero()
    return set(zip(task.events.user_ids[users], task.events.item_ids[items], strict=True))


def planted(users=150, groups=5, size=12, each=8, seed=0):
    """Users buy within their group, which their ``club`` and the items' ``aisle`` give away. The first is largest."""
    random = np.random.default_rng(seed)
    club = random.choice(groups, users, p=[0.4, *[0.6 / (groups - 1)] * (groups - 1)])
    bought = [group * size + random.permutation(size)[:each] for group in club]
    items = np.arange(groups * size)
    return {
        "inter": pd.DataFrame(
            {
                "user_id:token": np.arange(users).repeat(each),
                "item_id:token": np.concatenate(bought),
                "timestamp:float": np.arange(users * each),
            }
        ),
        "user": pd.DataFrame({"user_id:token": range(users), "club:token": club}),
        "item": pd.DataFrame({"item_id:token": items, "aisle:token": items // size}),
    }


def dated(seed=0):
    """A hundred days from 2024-01-01. Five users and three items come only after day 80."""
    frames, random = tables(seed=seed), np.random.default_rng(seed)
    inter = frames["inter"]
    late = inter["user_id:token"].isin(["u0", "u1", "u2", "u3", "u4"]) | inter["item_id:token"].isin(["i0", "i1", "i2"])
    days = np.where(late, random.integers(80, 100, len(inter)), random.integers(0, 100, len(inter)))
    inter["timestamp:float"] = 1_704_067_200 + 86400 * days
    return frames
