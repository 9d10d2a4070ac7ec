"""A file written for RecBole keeps its meaning."""

import sys

import pytest
import shop
import yaml
from recbole.config import Config

from recbole_coupledcf import UserError
from recbole_coupledcf.adapters import patches
from recbole_coupledcf.experiment.benchmark.plan import Benchmark
from recbole_coupledcf.experiment.tuning import plan as tuning
from recbole_coupledcf.options.command_line import parse_value
from recbole_coupledcf.options.parse import read_yaml
from recbole_coupledcf.options.resolve import resolve
from recbole_coupledcf.resources import recbole_folder

STOCK = recbole_folder() / "properties"


@pytest.fixture
def from_text(tmp_path):
    def call(text, model="BPR", **given):
        (tmp_path / "mine.yaml").write_text(text)
        return resolve(model, "ml-100k", [tmp_path / "mine.yaml"], given)

    return call


@pytest.mark.parametrize(
    "args",
    [
        {"split": {"RS": [7, 2, 1]}},
        {"split": {"LS": "valid_and_test"}},
        {"split": {"LS": "valid_and_test"}, "order": "TO", "mode": "uni100"},
        {"split": {"RS": [8, 1, 1]}, "group_by": "none", "mode": {"valid": "pop20"}},
    ],
)
def test_a_stated_split_is_completed_as_recbole_completes_it(from_text, monkeypatch, args):
    monkeypatch.setattr(sys, "argv", ["run.py"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # RecBole overwrites it
    patches.apply()
    ours = from_text(yaml.safe_dump({"eval_args": args}))
    assert ours.eval_args.model_dump() == Config("BPR", "ml-100k", config_dict={"eval_args": args})["eval_args"]
    assert not ours.notes


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("eval_setting: TO_LS,uni100", "eval_args: {split: {LS: valid_and_test}, order: TO, mode: uni100}"),
        ("eval_setting: RO_LS, full\nleave_one_num: 1", "eval_args: {split: {LS: test_only}}"),
        ("split_ratio: [7, 1, 2]\ngroup_by_user: false", "eval_args: {split: {RS: [7, 1, 2]}, group_by: ~}"),
        ("neg_sampling: {popularity: 3}", "train_neg_sample_args: {distribution: popularity, sample_num: 3}"),
        ("training_neg_sample_num: 5\nreal_time_process: true", "train_neg_sample_args: {sample_num: 5}"),
        ("lowest_val: {rating: 3}\nhighest_val: ~", "val_interval: {rating: '[3,inf]'}"),
        ("min_user_inter_num: 5\nmin_item_inter_num: 0", "user_inter_num_interval: '[5,inf]'"),
        ("epochs: ~\ntrain_neg_sample_args: ~\nwhatever: ~\neval_args: {order: ~}", "epochs: 300"),
    ],
)
def test_older_spellings_and_unset_options(from_text, old, new):
    assert from_text(old).to_dict() == from_text(new).to_dict()


def test_our_split_stays_the_default_and_a_file_is_told_so(from_text):
    options = from_text("epochs: 5\nn_heads: 2\nkg_embedding_size: 8", reg_weight=1)
    assert (options.eval_args.split, options.eval_args.order) == ({"LS": "valid_and_test"}, "TO")
    assert "does not use: n_heads, kg_embedding_size, reg_weight" in options.notes[0]
    assert "--protocol=ratio" in options.notes[1]
    assert not from_text("protocol: full").notes
    assert from_text("protocol: paper\neval_args: {split: {RS: [8, 1, 1]}}").eval_args.order == "TO"


def test_the_files_that_recbole_ships(data):
    for path in [STOCK / "overall.yaml", *STOCK.glob("dataset/[ms]*.yaml"), *STOCK.glob("model/*.yaml")]:
        if read_yaml(path):
            options = resolve("Pop", "ml-100k", [path])
            assert ("RS" in options.eval_args.split) == (path.name == "overall.yaml"), path
    files = [STOCK / "overall.yaml", STOCK / "dataset/ml-100k.yaml", STOCK / "model/SASRec.yaml"]
    result = shop.run("BPR", "shop", files, shop.QUICK, data_path=data, saved=False)
    assert result.split_hash == shop.data(data, protocol="ratio").task.hash
    assert result.protocol == "ratio"


def test_a_search_space_for_other_models_too(tmp_path):
    path = tmp_path / "hyper.test"
    path.write_text(
        "learning_rate loguniform -8, 0\nmlp_hidden_size choice ['[64, 64]','[128]']\nkl_loss_weight choice [0.4,0.5]\n"
    )
    search = tuning.plan(None, {"model": "BPR", "dataset": "ml-100k"}, path, "tpe", 3, True)
    assert list(search.space) == ["learning_rate"]
    assert "mlp_hidden_size, kl_loss_weight" in search.base.notes[0]
    path.write_text("learning_rat choice [1, 2]\nembedding_size choice [1, 2]")
    with pytest.raises(UserError, match="Did you mean 'learning_rate'"):
        tuning.plan(None, {"model": "BPR", "dataset": "ml-100k"}, path, "tpe", 3, True)


def test_the_real_split_is_named_and_travels_with_the_winner(cli, data, tmp_path):
    said = "ratio 70/10/20 of each user in random order; 9 uniform candidates"
    best = tmp_path / "search/best.yaml"
    flags = shop.flags(data, model="EASE", eval_args="{split: {RS: [7, 1, 2]}, mode: uni9}", split_seed=4)
    _, out, err = cli("tune", "--trials=2", f"--output={best.parent}", *flags)
    assert said in err.splitlines()[1]
    assert said in out
    rerun = shop.run(None, "shop", [best], data_path=data, saved=False)
    assert (rerun.split, rerun.protocol) == (said, "custom")
    assert f"{rerun.test['ndcg@10']:.4f}" in out
    assert resolve(None, "ml-100k", [best], {"protocol": "paper"}).eval_args.split == {"LS": "valid_and_test"}

    rows = Benchmark("Pop,EASE", [best], {"dataset": "ml-100k"}).rows("ml-100k")
    assert [row.options.split_seed for row in rows] == [4, 4]
    flags = shop.flags(data, output=tmp_path / "table")
    cli("benchmark", "--models=Pop", "--seeds=1", f"--config_files={best}", *flags)
    assert rf"\caption{{shop: {said}.}}" in (tmp_path / "table/table.tex").read_text()


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(400))


@pytest.mark.parametrize(
    "text", [LAUGHS, CHAIN, "a: &a [*a]", "a: " + "[" * 5000 + "]" * 5000, "a: 1\n" * 300_000], ids=len
)
def test_yaml_past_the_limits_is_refused(from_text, text):
    with pytest.raises(UserError, match="over the limit"):
        from_text(text)


@pytest.mark.parametrize("text", ["[" * 5000, "{a: " * 5000, "- " * 5000 + "x", LAUGHS], ids=len)
def test_a_value_past_the_limits_is_refused(text):
    with pytest.raises(UserError, match="over the limit"):
        parse_value("topk", text)
