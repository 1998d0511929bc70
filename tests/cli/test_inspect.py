import json
import os

from tests.support import binpack
from tests.support.token_files import EOS, documents, write_llmc, write_megatron
from tokenmill.cli.inspect import inspect


def test_inspect_lays_out_counts_lengths_and_a_sample(tmp_path, capsys):
    write_megatron(tmp_path / "train", [[7] * 1500, [8, 9], [5, 6, 7]])
    write_megatron(tmp_path / "val", [[1, 2]])
    inspect([str(tmp_path)], standalone_mode=False)
    lines = capsys.readouterr().out.splitlines()
    assert lines[1:10] == [
        "  format  megatron (the .idx states uint16)",
        "  dtype   uint16",
        "  EOS     not stated",
        "",
        "  split       tokens  documents  mean length  files",
        "  train        1,505          3          502      1",
        "  validation       2          1            2      1",
        "  total        1,507          4          377      2",
        "",
    ]
    assert lines[11] == f"      2 to     3  {'█' * 32}  3   75.0%"
    assert lines[-1].startswith("  | 7 7 7")


def test_inspect_shows_sources_with_their_weights(two_sources, capsys):
    inspect([str(two_sources)], standalone_mode=False)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    weights = {row[1]: row[4] for row in rows if row[:1] == ["train"] and row[1] != "(all)"}
    assert weights == {"code": "25.0%", "web": "75.0%"}


def test_inspect_describes_binpack(tmp_path, capsys):
    binpack.write(tmp_path / "a.bin", *binpack.random_records(1200, 40))
    inspect([str(tmp_path)], standalone_mode=False)
    assert "positions  1,200" in capsys.readouterr().out


def test_a_name_cannot_steer_the_terminal_and_any_encoding_will_do(tmp_path, cli):
    path = write_megatron(tmp_path / "é\x1b[2J", documents(9))
    shown = cli("inspect", path, env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout
    assert r"\xe9\x1b[2J.bin" in shown
    assert "####" in shown


def test_json_alone_goes_to_stdout(tmp_path, cli):
    found = json.loads(cli("inspect", write_llmc(tmp_path / "x", [[1, 2, 3]]), "--json").stdout)
    assert [found[key] for key in ("format", "dtype", "tokens", "documents")] == [
        "llmc",
        "uint16",
        3,
        None,
    ]


def test_verify_exits_with_0_1_or_2(tmp_path, cli):
    path = write_megatron(tmp_path / "x", [[1, 2, EOS], [3, EOS]])
    assert cli("verify", path, "--eos-id", EOS).stdout.startswith("ok: 5 tokens in 2 documents")
    assert "outside the vocabulary" in cli("verify", path, "--vocab-size", "50k", status=1).stderr
    assert "no split 'test'" in cli("verify", path, "--split", "test", status=2).stderr
