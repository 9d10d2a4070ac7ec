"""The end of the fusion layer for full ranking, in one pass over memory."""

import numpy as np

from recbole_coupledcf.nn.kernel.private import cached_njit

Array = np.ndarray


@cached_njit(fastmath={"reassoc", "contract"})
def fuse(implicit: Array, explicit: Array, profile: Array, weight: Array, bias: float, out: Array) -> None:
    """``out = ReLU(implicit + explicit[profile]) @ weight + bias``."""
    for item in range(len(out)):
        row, total = profile[item], np.float32(0)
        for unit in range(len(weight)):
            value = implicit[item, unit] + explicit[row, unit]
            total += (np.float32(0) if value <= 0 else value) * weight[unit]
        out[item] = total + bias
