"""Time an epoch and a full ranking on the tuned path, and on RecBole's stock loader and trainer.

python benchmarks/speed.py [--models=CoupledCF,NeuMF,WideDeep,DeepFM] [--stock_seconds=10] [options of a run]

Every contestant gets the same threads, batch size and negatives, in a process of its own. The stock side
runs for at most --stock_seconds on each of the two, and its times are scaled up.
"""

import argparse
from dataclasses import replace
from itertools import islice
from typing import Any

import torch
from harness import alone, own_process, parse, peak_gb, seconds, show

from recbole_coupledcf.experiment.run import load_data
from recbole_coupledcf.experiment.stock import on_stock_recbole
from recbole_coupledcf.options.resolve import resolve
from recbole_coupledcf.options.schema import Options
from recbole_coupledcf.runtime.process import hardware
from recbole_coupledcf.runtime.torch_private import fused_linear
from recbole_coupledcf.training.training import Training


def tuned(options: Options) -> dict[str, float]:
    with own_process(options):
        training = Training(options, load_data(options))
        epoch_runner = training.epoch_runner
        assert epoch_runner
        epoch_runner.one_pass(list(islice(training.loader, 10)), epoch_runner.loss)  # loads the compiled kernels
        task: Any = training.valid_task
        training.evaluate(replace(task, users=task.users[:50]))
        epoch = seconds(lambda: epoch_runner.train_epoch(training.loader, 1))
        ranking = seconds(lambda: training.evaluate(training.valid_task).metrics)
        result = {"epoch": epoch, "ranking": ranking, "peak": peak_gb()}
        if options.model == "CoupledCF":
            result |= _arithmetic(training)
        return result


def _arithmetic(training: Training) -> dict[str, float]:
    """The operations that full ranking cannot avoid, and the rates of a large matrix product."""
    model = training.model
    device = training.built.device
    network = model.network
    coupling = model.network.explicit.coupling
    layers = [*network.implicit.mlp.linears(), *network.fusion.linears(), network.logit]
    explicit_share = coupling.size * network.fusion.linears()[0].out_features
    per_pair = sum(layer.weight.numel() for layer in layers) - explicit_share
    per_profiles = explicit_share + sum(layer.weight.numel() for layer in coupling.mlp.linears())
    per_profiles += sum(block.conv.weight.numel() * block.side**2 for block in coupling.blocks())
    profiles = len(model.users.profiles) * len(model.items.profiles)
    flop = 2 * (per_pair * len(model.users) * len(model.items) + per_profiles * profiles)
    a = torch.randn(1024, 1024, device=device)
    rates = {
        name: 2 * 1024**3 / min(seconds(product) for _ in range(20))
        for name, product in {"torch.mm": lambda: a @ a, "oneDNN": lambda: fused_linear(a, a, None, relu=False)}.items()
    }
    return {"flop": flop, **rates}


def stock(options: Options, most_seconds: float) -> dict[str, float]:
    torch.set_num_threads(options.threads or 1)
    with on_stock_recbole(options, load_data(options)) as theirs:
        return {"epoch": theirs.epoch_seconds(most_seconds), "ranking": theirs.ranking_seconds(most_seconds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default="CoupledCF,NeuMF,WideDeep,DeepFM")
    parser.add_argument("--stock_seconds", type=float, default=10.0)
    args, given = parse(parser)
    rows = []
    notes = []
    for model in args.models.split(","):
        same_network = {"attribute_crosses": False} if model == "WideDeep" else {}
        options = resolve(model, None, None, {"valid_users": "all"} | same_network | given)
        ours = alone(tuned, options)
        # Stock RecBole has no loop that trains CoupledCFPlus as ours does.
        theirs = (
            dict.fromkeys(ours, float("nan")) if model == "CoupledCFPlus" else alone(stock, options, args.stock_seconds)
        )
        row: dict[str, Any] = {"model": model}
        for part in ("epoch", "ranking"):
            row |= {f"stock {part} s": theirs[part], f"{part} s": ours[part], f"{part} x": theirs[part] / ours[part]}
        both = (theirs["epoch"] + theirs["ranking"]) / (ours["epoch"] + ours["ranking"])
        rows.append(row | {"both x": both, "peak GB": ours["peak"]})
        for name in ("torch.mm", "oneDNN") if "flop" in ours else ():
            least = ours["flop"] / ours[name]
            rate = f"{name}'s {ours[name] / 1e9:.0f} GFLOP/s"
            notes.append(
                f"{model} ranks in {ours['ranking'] / least:.2f} times its arithmetic at {rate} ({least:.2f} s)."
            )
    print(
        hardware(options) + "; {dataset}; {threads} threads; batches of {train_batch_size}".format(**options.to_dict())
    )
    show(rows)
    print(*notes, sep="\n")


if __name__ == "__main__":
    main()
