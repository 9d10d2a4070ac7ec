"""The paper's network compiled by Numba for CPUs.

``../fused_step.py`` trains with these kernels, and ``../ranking.py`` ranks with them. ``nn/kernel/`` has their tools.

- ``pairs.py``: a batch's distinct pairs of profiles, and their attribute vectors ``u`` and ``v``.
- ``coupling.py``: from ``u`` and ``v`` through the convolutions to the explicit MLP. It calls ``layers.py`` for each
  layer, which calls ``loops.py`` for each tile of 16 rows.
- ``rows.py``: the implicit branch, the fusion layer and the loss.
- ``logits.py``: full ranking.
"""
