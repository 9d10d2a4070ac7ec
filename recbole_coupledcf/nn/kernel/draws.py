"""Random bits for dropout, several times as fast as torch draws them."""

import numpy as np

from recbole_coupledcf.nn.kernel.private import cached_njit


@cached_njit()
def split_mix(start: np.uint64, step: np.uint64, count: int) -> np.ndarray:
    """SplitMix64's hash of ``count`` evenly spaced numbers."""
    out = np.empty(count, np.uint64)
    for at in range(count):
        bits = start + np.uint64(at) * step
        bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        out[at] = bits ^ bits >> np.uint64(31)
    return out
