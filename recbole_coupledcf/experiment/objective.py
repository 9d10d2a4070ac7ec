"""The function that RecBole's ``HyperTuning`` calls for each trial."""

from collections.abc import Mapping
from typing import Any

from recbole_coupledcf.experiment.run import load_dataset
from recbole_coupledcf.experiment.runtime import runtime
from recbole_coupledcf.experiment.training import Training
from recbole_coupledcf.options.resolve import Files, resolve


def objective_function(config_dict: Mapping[str, Any] | None = None, config_file_list: Files = None) -> dict[str, Any]:
    """Train with a trial's options, writing nothing. ``model`` and ``dataset`` may be in either argument."""
    options = resolve(None, None, config_file_list, config_dict) | {"show_progress": False}
    with runtime(options, quiet=True):
        training = Training(options, load_dataset(options))
        training.fit()
        return {
            "model": options["model"],
            "best_valid_score": training.progress.valid[training.metric],
            "valid_score_bigger": training.config["valid_metric_bigger"],
            "best_valid_result": training.progress.valid,
            "test_result": training.test().metrics,  # HyperTuning prints it, but chooses on validation
        }
