"""Score the CoupledCF authors' released MovieLens-1M weights in our network, on their own test lists.

python benchmarks/released_weights.py FOLDER [--data_path=dataset]

FOLDER holds their three .h5 files, u.genre and ml-1m.test.negative (github.com/zhqgui/CoupledCF). Needs h5py.
Each model is scored twice: with each candidate's own genres, and as their evaluator does, with the genres of the
movie whose id equals the candidate's position in the list.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import h5py
import harness  # noqa: F401
import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_matrix

from recbole_coupledcf.nn.entities import Entities
from recbole_coupledcf.nn.network import Network, build_network
from recbole_coupledcf.options.registry import registry
from recbole_coupledcf.report.text import plain_table
from recbole_coupledcf.tables import movielens
from recbole_coupledcf.tables.atomic import read_dataset
from recbole_coupledcf.tables.lists import read_candidates


def by_original_id(ids: pd.Series, columns: np.ndarray, count: int) -> Entities:
    matrix = np.zeros((count, columns.shape[1]), np.float32)
    matrix[ids.astype(int).to_numpy()] = columns
    return Entities.of(np.arange(count), csr_matrix(matrix))


def load_network(name: str, path: Path, users: Entities, items: Entities) -> Network:
    spec = registry()[name]
    options = spec.typed_network_options(spec.default_options() | {"tuned": True, "compiled_kernel": True})
    network = build_network(spec, options, users, items)
    with h5py.File(path) as file:

        def keras(layer: str, weight: str) -> torch.Tensor:
            return torch.from_numpy(file[f"{layer}/{layer}/{weight}:0"][()])

        state = network.state_dict()
        state["implicit.p.weight"] = keras("user_id_Embedding", "embeddings")
        state["implicit.q.weight"] = keras("item_id_Embedding", "embeddings")
        for ours, theirs in {
            "explicit.user_encoder": "dense_1",
            "explicit.item_encoder": "dense_2",
            "explicit.coupling.mlp.layers.0": "dense_3",
            "implicit.mlp.layers.0": "dense_4",
            "fusion.layers.0": "dense_5",
            "logit": "topLayer",
        }.items():
            kernel = keras(theirs, "kernel")
            state[f"{ours}.weight"] = kernel if ours.endswith("encoder") else kernel.T
            state[f"{ours}.bias"] = keras(theirs, "bias")
        for index in range(0 if name == "gCoupledCF" else 2):
            ours = f"explicit.coupling.local.{index}"
            conv = f"conv2d_{index + 1}"
            norm = f"batch_normalization_{index + 1}"
            state[f"{ours}.conv.weight"] = keras(conv, "kernel").permute(3, 2, 0, 1)
            state[f"{ours}.norm.weight"] = keras(norm, "gamma")
            state[f"{ours}.norm.bias"] = keras(norm, "beta")
            # Our convolutions have no bias: it is the same as a shift of the mean.
            state[f"{ours}.norm.running_mean"] = keras(norm, "moving_mean") - keras(conv, "bias")
            state[f"{ours}.norm.running_var"] = keras(norm, "moving_variance")
    network.load_state_dict(state)
    return network.eval()


def hit_and_ndcg(lists: torch.Tensor, scores: torch.Tensor) -> str:
    """The held-out item is last in each row. Ties go against it, and a repeated negative counts once."""
    ahead = scores[:, :-1] >= scores[:, -1:]
    ranks = np.array([len(set(row[:-1][mask].tolist())) for row, mask in zip(lists, ahead, strict=True)])
    return f"{(ranks < 10).mean():.4f} / {((ranks < 10) / np.log2(ranks + 2)).mean():.4f}"


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data_path", type=Path, default=Path("dataset"), help="holds the prepared ml-1m")
    args = parser.parse_args()
    data = movielens.normalise(read_dataset(args.data_path / "ml-1m", "ml-1m"))
    assert data.user and data.item
    people = data.user.frame
    movies = data.item.frame
    fields = people["gender"].astype(str), people["age"].astype(int), people["occupation"].astype(int)
    users = by_original_id(people["user_id"], np.hstack([pd.get_dummies(field) for field in fields]), 6041)
    genres = [line.split("|")[0] for line in (args.folder / "u.genre").read_text().split()]
    items = by_original_id(movies["item_id"], np.array([[g in own for g in genres] for own in movies["genre"]]), 3953)

    rows = read_candidates(args.folder / "ml-1m.test.negative")[["user", "item", "held_out"]].astype(int)
    table = torch.tensor(rows.to_numpy()).view(-1, 99, 3)
    lists = torch.cat([table[:, :, 1], table[:, :1, 2]], 1)
    pairs = users.take(table[:, 0, 0].repeat_interleave(100)), items.take(lists.flatten())
    by_position = replace(pairs[1], profile=items.profile[:100].repeat(len(lists)))
    results = []
    for name in ("CoupledCF", "gCoupledCF", "lCoupledCF"):
        network = load_network(name, next(args.folder.glob(f"*_{name}_*.h5")), users, items)
        scores = (network(pairs[0], candidates).view_as(lists) for candidates in (by_position, pairs[1]))
        results.append([name, *(hit_and_ndcg(lists, score) for score in scores)])
    print(plain_table(pd.DataFrame(results, columns=["HR@10 / NDCG@10", "genres by position", "own genres"])))


if __name__ == "__main__":
    main()
