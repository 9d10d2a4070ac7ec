"""What a benchmark's processes do. Each continues what an earlier one left in its folder."""

from pathlib import Path

from recbole_coupledcf.errors import UserError
from recbole_coupledcf.experiment.folder import CONFIG
from recbole_coupledcf.experiment.loaded import Stored
from recbole_coupledcf.experiment.run import execute
from recbole_coupledcf.experiment.tuning.plan import Search
from recbole_coupledcf.files import write_json
from recbole_coupledcf.options.schema import Options


def train(data: Stored, options: Options) -> None:
    execute(options, resume=(Path(options.output or "") / CONFIG).exists(), source=data.open())


def best_point_file(folder: Path, search: Search) -> Path:
    return folder / f"best-of-{search.trials}.json"


def search(planned: Search, data: Stored, options: Options) -> None:
    from recbole_coupledcf.experiment.tuning.search import opened  # Optuna takes a moment to import

    with opened(planned.where(options), None, data) as worker:
        worker.work("benchmark")
        if (point := worker.best_point()) is None:
            raise UserError("another process is still running a trial")
        write_json(best_point_file(worker.folder, planned), point)
