"""Time whole default runs with and without each fast form, to see whether it pays for its code.

python benchmarks/fast_forms.py [--forms=softmax,bags] [--model=SASRec] [any option of a run]

The two runs of a pair go at the same time, with one thread each. Rounding can make them stop after different numbers of
epochs, so the plain run's training time is scaled to the other's epochs. The data is MovieLens-100K by default.
"""

import argparse
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from harness import alone, parse, show


def _without_kernels(*modules: str) -> None:
    """Make the modules fail to import, so that their forms in torch run."""
    blocked: dict[str, Any] = {f"recbole_coupledcf.{module}": None for module in modules}
    sys.modules.update(blocked)


def _with_torchs_dropout() -> None:
    from recbole_coupledcf.nn.layers import Dropout

    del Dropout.forward


def _without_fast_rankers() -> None:
    from recbole_coupledcf.options.registry import registry

    for name, spec in registry().items():
        registry()[name] = spec.model_copy(update={"fast_ranker": None})


def _with_whole_tables() -> None:
    from recbole_coupledcf.nn import bags

    bags._CACHED_ROWS = 0


class Form(NamedTuple):
    """A fast form: a model that uses it, and what turns it off in the present process."""

    model: str
    turn_off: Callable[[], None]


_STEP = ("models.coupledcf.fused_step", "models.coupledcf.kernels.coupling")
FORMS = {
    "step": Form("CoupledCF", partial(_without_kernels, *_STEP)),
    "logits": Form("CoupledCF", partial(_without_kernels, "models.coupledcf.kernels.logits")),
    "softmax": Form("CoupledCFPlus", partial(_without_kernels, "nn.kernel.softmax")),
    "bags": Form("WideDeep", partial(_without_kernels, "nn.kernel.bags")),
    "dropout": Form("NeuMF", _with_torchs_dropout),
    "first_layer": Form("NeuMF", _without_fast_rankers),
    "bands": Form("EASE", _with_whole_tables),
}


def whole_run(given: dict[str, Any], turn_off: Callable[[], None] | None) -> dict[str, Any]:
    from recbole_coupledcf import run
    from recbole_coupledcf.runtime.process import keep_freed_memory

    if turn_off:
        turn_off()
    keep_freed_memory()
    result = run(config_dict=given, saved=False, state="error")
    return result.seconds | {"epochs": result.epochs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forms", default=",".join(FORMS))
    parser.add_argument("--dataset", default="ml-100k")
    args, given = parse(parser)
    rows = []
    for name in args.forms.split(","):
        form = FORMS[name]
        options = {"model": form.model} | given | {"dataset": args.dataset}
        alone(whole_run, options | {"epochs": 1}, None)  # compiles the kernels
        with ThreadPoolExecutor(2) as pair:
            fast, plain = pair.map(partial(alone, whole_run, options), (None, form.turn_off))
        plain_seconds = plain["total"] + plain["train"] * (fast["epochs"] / plain["epochs"] - 1)
        row = {"form": name, "model": options["model"], "with s": fast["total"], "without s": plain_seconds}
        rows.append(row | {"saves": f"{1 - fast['total'] / plain_seconds:.0%}"})
    show(rows)


if __name__ == "__main__":
    main()
