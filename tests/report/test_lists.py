"""The quick way to a frame of recommendations, against pandas' own."""

import numpy as np
import pandas as pd

from recbole_coupledcf.report.lists import as_frame


def test_as_frame_gives_what_the_constructor_does():
    columns = {"item_id": np.array(["007", "é"], object), "rank": np.array([1, 2]), "score": np.float32([0.5, -1])}
    pd.testing.assert_frame_equal(as_frame(columns), pd.DataFrame(columns))
