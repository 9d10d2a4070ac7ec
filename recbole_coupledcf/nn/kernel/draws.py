"""Random bits for dropout, several times as fast as torch draws them."""

import numpy as np

from recbole_coupledcf.nn.kernel.compiling import Word, Words, kernel


@kernel
def split_mix(start: Word, step: Word, out: Words) -> None:
    """Fill ``out`` with SplitMix64's hash of evenly spaced numbers."""
    for at in range(len(out)):
        bits = start + np.uint64(at) * step
        bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        out[at] = bits ^ bits >> np.uint64(31)
