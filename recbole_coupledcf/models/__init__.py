"""The RecBole models: the paper's four in ``coupledcf/``, CoupledCFPlus in ``plus/``, and ``baselines/``."""
