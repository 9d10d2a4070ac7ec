"""RecTools' side of `peers.py`. It runs in RecTools' own environment, and imports nothing of ours.

python rectools_side.py FOLDER ease|sasrec NUMBER

NUMBER is EASE's penalty, or SASRec's seconds. It prints pairs of seconds and validation NDCG@10 as JSON. Scoring
SASRec on the way is not counted in its time.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

STARTED = time.perf_counter()
EPOCHS_AT_ONCE = 5


def main() -> None:
    import numpy as np
    import pandas as pd
    from pytorch_lightning import Trainer
    from rectools.dataset import Dataset
    from rectools.models import EASEModel, SASRecModel

    folder = Path(sys.argv[1])
    number = float(sys.argv[3])
    train, valid = (pd.read_csv(folder / f"{name}.csv") for name in ("train", "valid"))
    dataset = Dataset.construct(train.assign(weight=1.0, datetime=pd.to_datetime(train.index, unit="s")))

    def ndcg(model: Any) -> float:
        lists = model.recommend(valid["user_id"], dataset, 10, filter_viewed=True)
        return float((1 / np.log2(1 + lists.merge(valid)["rank"])).sum() / len(valid))

    def quiet_trainer() -> Any:
        unwanted = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
        return Trainer(accelerator="cpu", **dict.fromkeys(unwanted, False))

    curve = []
    if sys.argv[2] == "ease":
        for _ in range(3):
            started = time.perf_counter()
            score = ndcg(EASEModel(number, recommend_n_threads=1).fit(dataset))
            curve.append((time.perf_counter() - started, score))
    else:
        model = SASRecModel(
            n_blocks=2, n_heads=2, n_factors=64, session_max_len=50, lr=0.002, loss="softmax",
            get_trainer_func=quiet_trainer, recommend_torch_device="cpu",
        )  # fmt: skip
        spent = time.perf_counter() - STARTED
        while spent < number:
            started = time.perf_counter()
            model.fit_partial(dataset, EPOCHS_AT_ONCE, EPOCHS_AT_ONCE)
            curve.append((spent := spent + time.perf_counter() - started, ndcg(model)))
            print(*curve[-1], file=sys.stderr, flush=True)
    print(json.dumps(curve))


if __name__ == "__main__":
    main()
