"""What a benchmark's processes do. Each continues what an earlier one left in its folder."""

from pathlib import Path

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.experiment.folder import CONFIG
from recbole_coupledcf.experiment.identity import data_key
from recbole_coupledcf.experiment.run import execute
from recbole_coupledcf.experiment.tuning.plan import Search
from recbole_coupledcf.files import write_json
from recbole_coupledcf.io.atomic import AtomicData
from recbole_coupledcf.options.schema import Options


def _check_data(options: Options, frames: AtomicData | None, key: str) -> None:
    if not frames and data_key(options) != key:
        raise UserError("the data files changed during the benchmark")


def train(frames: AtomicData | None, data: str, options: Options) -> None:
    _check_data(options, frames, data)
    execute(options, resume=(Path(options.output or "") / CONFIG).exists(), source=frames)


def best_point_file(folder: Path, search: Search) -> Path:
    return folder / f"best-of-{search.trials}.json"


def search(planned: Search, frames: AtomicData | None, data: str, options: Options) -> None:
    from recbole_coupledcf.experiment.tuning.search import opened  # Optuna takes a moment to import

    _check_data(options, frames, data)
    with opened(planned.where(options), None, frames) as worker:
        worker.work("benchmark")
        if (point := worker.best_point()) is None:
            raise UserError("another process is still running a trial")
        write_json(best_point_file(worker.folder, planned), point)
