"""One rule for an occupied folder."""

import shop


def test_no_command_replaces_anothers_results(cli, data, tmp_path):
    commands = {
        "run": ["--model=Pop"],
        "search": ["tune", "--model=EASE", "--trials=2"],
        "benchmark": ["benchmark", "--models=Pop", "--seeds=1"],
    }
    others = [["tune", "--model=ItemKNN", "--trials=2"], [*commands["benchmark"], "--protocol=ratio"]]
    for kind, own in commands.items():
        flags = shop.flags(data, output=tmp_path / kind)
        assert cli(*own, *flags)[0] == 0
        before = {path: path.is_dir() or path.read_bytes() for path in tmp_path.rglob("*")}
        for command in [*commands.values(), *others]:
            if command is not own or kind == "run":
                status, _, err = cli(*command, *flags)
                assert status == 2 and f"of a {kind}" in err and "Choose another --output" in err
        assert {path: path.is_dir() or path.read_bytes() for path in tmp_path.rglob("*")} == before
    assert cli("tune", "--model=EASE", "--trials=3", *shop.flags(data, output=tmp_path / "search"))[0] == 0
