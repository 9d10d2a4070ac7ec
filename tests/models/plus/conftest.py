"""Helpers that the tests of CoupledCFPlus share."""

import numpy as np
import pandas as pd
import pytest
import shop


@pytest.fixture
def fitted():
    """A function that trains CoupledCFPlus on a data set, and returns the finished ``Training``."""

    def fit(data, **options):
        training = shop.training(data, "CoupledCFPlus", **options)
        training.fit()
        return training

    return fit


@pytest.fixture
def write_histories(tmp_path):
    """A function that writes a data set from each user's items in order, and returns its ``data_path``."""

    def write(lists, ratings=None):
        rows = []
        for user, items in enumerate(lists):
            rows += [(user, item, 1000 * user + step) for step, item in enumerate(items)]
        frame = pd.DataFrame(rows, columns=["user_id:token", "item_id:token", "timestamp:float"])
        if ratings is not None:
            frame["rating:float"] = np.concatenate(ratings)
        return shop.write(tmp_path, {"inter": frame})

    return write
