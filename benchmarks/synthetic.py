"""Data sets shaped like MovieLens-1M, at any size."""

from pathlib import Path

import numpy as np
import pandas as pd

SIZES = {1: (6_040, 3_706, 1_000_000), 10: (100_000, 30_000, 10_000_000)}


def write_interactions(folder: Path, scale: int) -> None:
    """Distinct pairs in random order, with long-tailed users and items."""
    users, items, rows = SIZES[scale]
    random = np.random.default_rng(0)
    activity, popularity = random.lognormal(0, 0.7, users), random.lognormal(0, 1.2, items)
    user = random.choice(users, int(rows * 1.3), p=activity / activity.sum())
    item = random.choice(items, len(user), p=popularity / popularity.sum())
    user, item = np.divmod(pd.unique(user * items + item)[:rows], items)
    folder.mkdir(parents=True, exist_ok=True)
    frame = {"user_id:token": user, "item_id:token": item, "rating:float": random.integers(1, 6, len(user))}
    frame["timestamp:float"] = random.integers(10**9, 2 * 10**9, len(user))
    pd.DataFrame(frame).to_csv(folder / f"{folder.name}.inter", sep="\t", index=False)


def write_attributes(folder: Path, scale: int, profiles: str) -> None:
    """``repeated`` profiles; ``distinct`` ones, through a number each; or repeated with one item of ``300 tags``."""
    users, items, _ = SIZES[scale]
    random = np.random.default_rng(1)
    user = {f"{name}:token": random.integers(0, n, users) for name, n in (("gender", 2), ("age", 7), ("job", 21))}
    genres = [
        " ".join(f"g{n}" for n in random.choice(18, size, replace=False)) for size in random.integers(1, 3, items)
    ]
    if profiles == "300 tags":
        genres[0] = " ".join(f"g{n}" for n in range(300))
    item: dict[str, object] = {"genre:token_seq": genres}
    if profiles == "distinct":
        user["income:float"], item["price:float"] = random.permutation(users), random.permutation(items)
    for side, count, columns in (("user", users, user), ("item", items, item)):
        frame = pd.DataFrame({f"{side}_id:token": range(count), **columns})
        frame.to_csv(folder / f"{folder.name}.{side}", sep="\t", index=False)
