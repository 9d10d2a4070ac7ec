"""Time loading and splitting: MovieLens-1M beside stock RecBole, then 1 and 10 million synthetic rows.

python benchmarks/loading.py [any option of a run]

Stock RecBole is spared the item file, whose genres it cannot load under pandas 3. Each load has a fresh process.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

from harness import alone, own_process, parse, peak_gb, seconds, show
from recbole.config import Config
from recbole.data import create_dataset
from synthetic import write_attributes, write_interactions

from recbole_coupledcf.adapters import patches
from recbole_coupledcf.adapters.config import ResolvedConfig
from recbole_coupledcf.adapters.dataset import TaskDataset
from recbole_coupledcf.experiment.run import load_data
from recbole_coupledcf.options.resolve import dataset_folder, resolve
from recbole_coupledcf.options.schema import Options


def ours(options: Options) -> dict[str, float]:
    with own_process(options):
        return {
            "seconds": seconds(lambda: TaskDataset(ResolvedConfig(options), load_data(options))),
            "peak GB": peak_gb(),
        }


def stock(options: Options) -> dict[str, float]:
    patches.apply()
    warnings.simplefilter("ignore")
    del sys.argv[1:]
    if not dataset_folder(options).is_dir():  # or RecBole would start a download
        raise SystemExit("Prepare the data set first.")
    settings = {key: options.to_dict()[key] for key in ("data_path", "eval_args")}
    settings["load_col"] = {"inter": "*", "user": ["user_id", *(options.user_attributes or ())]}
    config = Config("BPR", options.dataset, config_dict=settings)
    return {"seconds": seconds(lambda: create_dataset(config).build()), "peak GB": peak_gb()}


def main() -> None:
    _, given = parse(argparse.ArgumentParser(description=__doc__))
    options = resolve("CoupledCF", None, None, given)
    rows = [{"load": f"{options.dataset}, {side.__name__}", **alone(side, options)} for side in (ours, stock)]
    with tempfile.TemporaryDirectory() as parent:
        folder = Path(parent) / "grown"
        for scale in (1, 10):
            alone(write_interactions, folder, scale)
            write_attributes(folder, scale, "repeated")
            options = resolve("CoupledCF", "grown", None, given | {"data_path": parent})
            rows.append({"load": f"{scale} million rows", **alone(ours, options)})
    show(rows)
    print(f"{rows[1]['seconds'] / rows[0]['seconds']:.1f} times as fast as stock")
    print(f"Ten times the rows take {rows[3]['seconds'] / rows[2]['seconds']:.1f} times as long")


if __name__ == "__main__":
    main()
