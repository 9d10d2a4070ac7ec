"""Adam on some rows of a table, in place."""

import numpy as np

from recbole_coupledcf.nn.kernel.compiling import Floats, Floats2, Ints, Longs, kernel


@kernel
def update_rows(
    table: Floats2, first: Floats2, second: Floats2, rows: Longs, grads: Floats2, constants: Floats, owner: Ints
) -> None:
    """``grads [n, size]`` belong to ``rows [n]``, which may repeat. ``grads`` is used up.

    ``owner`` starts as a zero for each row of the table, and gets one more than the position where it first occurs.
    """
    beta1, beta2, eps, step_size, correction, shrink, l2 = constants
    rest1 = np.float32(1) - beta1
    rest2 = np.float32(1) - beta2
    for position, row in enumerate(rows):
        if not owner[row]:
            owner[row] = position + 1
            continue
        for column in range(table.shape[1]):
            grads[owner[row] - 1, column] += grads[position, column]
    for position, row in enumerate(rows):
        if owner[row] == position + 1:
            weights, m, v, g = table[row], first[row], second[row], grads[position]
            for column in range(len(weights)):
                grad = g[column] + l2 * weights[column]
                m[column] = beta1 * m[column] + rest1 * grad
                v[column] = beta2 * v[column] + rest2 * grad * grad
                change = step_size * m[column] / (np.sqrt(v[column]) * correction + eps)
                weights[column] = shrink * weights[column] - change
