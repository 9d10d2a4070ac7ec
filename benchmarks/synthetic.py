"""Data sets shaped like MovieLens-1M, at any size."""

import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

SIZES = {1: (6_040, 3_706, 1_000_000), 10: (100_000, 30_000, 10_000_000), 30: (200_000, 100_000, 30_000_000)}
_SHELVES = 50


def _pairs(random: np.random.Generator, users: int, items: int, rows: int, shelves: int = 0) -> tuple[np.ndarray, ...]:
    """Distinct pairs in random order, with long-tailed users and items."""
    activity = random.lognormal(0, 0.7, users)
    popularity = random.lognormal(0, 1.2, items)
    user = random.choice(users, int(rows * (2 if shelves else 1.3)), p=activity / activity.sum())
    item = random.choice(items, len(user), p=popularity / popularity.sum())
    favourite = user[::2] % max(shelves, 1)
    for shelf in range(shelves):
        own = 2 * np.flatnonzero(favourite == shelf)
        probabilities = popularity[shelf::shelves]
        item[own] = shelf + shelves * random.choice(len(probabilities), len(own), p=probabilities / probabilities.sum())
    return np.divmod(pd.unique(user * items + item)[:rows], items)


def write_interactions(folder: Path, scale: int) -> None:
    random = np.random.default_rng(0)
    user, item = _pairs(random, *SIZES[scale])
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
        user["income:float"] = random.permutation(users)
        item["price:float"] = random.permutation(items)
    for side, count, columns in (("user", users, user), ("item", items, item)):
        frame = pd.DataFrame({f"{side}_id:token": range(count), **columns})
        frame.to_csv(folder / f"{folder.name}.{side}", sep="\t", index=False)


def write_shop(folder: Path, scale: int) -> None:
    """A shop's export: ``events.csv`` in time order at 83 bytes a row, ``users.csv`` and ``items.csv``.

    Half of a user's items are from one of 50 shelves, so a model has something to learn. 2% of ratings are dislikes.
    """
    users, items, rows = SIZES[scale]
    random = np.random.default_rng(0)
    user, item = _pairs(random, users, items, rows, shelves=_SHELVES)
    user_ids = pa.array([str(uuid.UUID(bytes=random.bytes(16))) for _ in range(users)])
    item_ids = pa.array([f"SKU-{number:010}" for number in range(items)])
    events = {
        "event_id": np.arange(rows) + 10**7,
        "user_id": pa.DictionaryArray.from_arrays(user, user_ids),
        "item_id": pa.DictionaryArray.from_arrays(item, item_ids),
        "rating": random.choice(5, rows, p=[0.01, 0.01, 0.28, 0.4, 0.3]) + 1,
        "timestamp": np.sort(random.integers(1_500_000_000, 1_800_000_000, rows)).astype("datetime64[s]"),
    }
    tables = {
        "events": events,
        "users": {"user_id": user_ids, "age": random.integers(18, 80, users), "region": random.integers(0, 20, users)},
        "items": {
            "item_id": item_ids,
            "category": np.arange(items) % _SHELVES,
            "price": random.integers(1, 500, items),
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, columns in tables.items():
        csv.write_csv(pa.table(columns), folder / f"{name}.csv", csv.WriteOptions(quoting_style="none"))
