import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from huggingface_hub import DatasetCard
from markdown_it import MarkdownIt

import tokenmill
from tests.support import binpack
from tests.support.published import REPO, build_mix, byte_tokenizer, files_in
from tokenmill.cards import ParquetConfig, render_card
from tokenmill.cards.owner_text import owners_part
from tokenmill.formats.manifest import InputFile, InputRecord, Manifest, Shard, StoredSource

MANIFEST = Manifest(
    "uint16",
    {
        "train": {
            "web": StoredSource([Shard("a", 7500, 9, 0, "")], [0, 1, 0, 8]),
            "code": StoredSource([Shard("b", 2500, 3, 0, "")], [0, 0, 0, 2, 1]),
        },
        "validation": {"web": StoredSource([Shard("c", 100, 2, 0, "")], [0, 0, 2])},
    },
    tokenizer_name="org/tokenizer",
    vocab_size=50_257,
    eos_id=0,
    weights={"web": "3/5", "code": "2/5"},
    inputs=[
        InputRecord("web", ["web"], [InputFile("a", 1, "")], [], 14, "org/web", "c0ffee", "odc-by"),
        InputRecord("code", ["code"], repo="org/code", license="MIT"),
    ],
    dropped={"empty": 4, "null": 0},
    command=["tokenmill", "build", "my texts"],
)
AWKWARD = [
    "a|b\\|c",
    "`code` ``` *stars* _x_ [link](http://example.invalid) <b>bold</b> &amp;",
    "*stars* <img src=x> $x$",
    "line\n```\n---\n<!-- tokenmill:end -->\n# Heading",
    '$(touch made) `touch made`; it\'s "quoted" \\',
    "no: [1, 2] #",
    "\x1b[31mred\u202e\r\u2028 日本語",
]


def blocks(card, language):
    tokens = MarkdownIt("commonmark").parse(card)
    return [token.content for token in tokens if token.type == "fence" and token.info == language]


def run_snippets(card):
    namespace = {}
    for snippet in blocks(card, "python"):
        exec(snippet, namespace)
    return namespace


def test_the_card_states_the_counts_shares_lengths_and_origins():
    card = render_card(MANIFEST)
    for line in [
        "- Tokenizer: `org/tokenizer`",
        "- Vocabulary size: 50,257",
        "- EOS id: 0",
        "| `train` | `web` | 7,500 | 9 | 75.0% | 60.0% |",
        "| `train` | all | 10,000 | 12 |  |  |",
        "| `validation` | `web` | 100 | 2 | 100.0% | 60.0% |",
        "| 2 to 3 | 0 | 2 |",
        "| 4 to 7 | 10 | 0 |",
        "| `web` | `org/web` | `c0ffee` | `odc-by` | 1 of 14 |",
        "- Empty documents dropped: 4",
        "tokenmill build 'my texts' --out rebuilt",
    ]:
        assert line in card.splitlines()


def test_the_metadata_is_what_the_hubs_client_reads():
    config = ParquetConfig("512", ("tokens", "input_ids"), {"train": 19}, {"train": "p/*.parquet"})
    card = DatasetCard(render_card(MANIFEST, REPO, [config]))
    assert (card.data.license, card.data.source_datasets) == (
        ["mit", "odc-by"],
        ["org/code", "org/web"],
    )
    assert card.data["configs"] == [
        {
            "config_name": "512",
            "data_files": [{"split": "train", "path": "p/*.parquet"}],
            "default": True,
        }
    ]
    assert "two tokens ahead" in card.text


@pytest.mark.parametrize("license", [None, "ask me"])
def test_no_licence_is_claimed_for_the_whole_unless_every_input_has_a_known_one(license):
    inputs = [*MANIFEST.inputs, InputRecord("notes", ["web"], license=license)]
    assert DatasetCard(render_card(replace(MANIFEST, inputs=inputs))).data.license is None


@pytest.mark.parametrize("text", AWKWARD)
def test_other_peoples_names_stay_text(text, tmp_path):
    def card_with(name):
        inputs = [InputRecord(name, ["web"], repo=name, revision=name, license=name)]
        facts = {"tokenizer_name": name, "losses": [name], "command": ["printf", "%s\\0", name]}
        return render_card(replace(MANIFEST, inputs=inputs, **facts))

    def tags(card):
        html = MarkdownIt("commonmark").enable("table").render(DatasetCard(card).text)
        return re.findall(r"</?\w+", html)

    card = card_with(text)
    assert tags(card) == tags(card_with("plain"))
    assert DatasetCard(card).data.source_datasets is None
    assert not re.search("[\x1b\r\u202e]", card)
    assert not owners_part(card.encode(), {}, "card").after.strip()
    (command,) = blocks(card, "sh")
    done = subprocess.run(["bash", "-c", command], capture_output=True, cwd=tmp_path)
    assert done.stdout == f"{text}\0--out\0rebuilt\0".encode() and not any(tmp_path.iterdir())


def test_a_built_card_holds_no_local_path_and_its_snippets_and_command_work(
    tmp_path, monkeypatch, cli
):
    data = build_mix(tmp_path / "secret-folder")
    card = (data / "README.md").read_text()
    assert "secret-folder" not in card
    monkeypatch.chdir(data)
    assert run_snippets(card)["batch"]["input_ids"].shape == (8, 1024)

    (command,) = blocks(card, "sh")
    byte_tokenizer(data.parent / "texts" / "tokenizer")
    cli(*command.split()[1:], "--workers", 1, cwd=data.parent / "texts")
    assert files_in(data.parent / "texts" / "rebuilt") == files_in(data)


def test_a_pushed_card_holds_no_credentials_and_its_snippets_run(hub, tmp_path):
    url = hub.serve({"a.jsonl": '{"text": "Hello, world"}\n'}).replace("://", "://me:hunter2@")
    tokenizer = byte_tokenizer(tmp_path / "tokenizer")
    tokenmill.build(
        f"{url}/a.jsonl?key=hunter2", tmp_path / "data", tokenizer, val_ratio=0, workers=1
    )
    tokenmill.push(tmp_path / "data", REPO, "4")
    files = hub.files(REPO)
    assert not any(secret in data for secret in (b"hunter2", b"hf_Mem") for data in files.values())
    found = run_snippets(files["README.md"].decode())
    assert found["row"]["tokens"] == found["first"][:4].tolist()
    assert found["batch"]["targets"][0].tolist() == found["first"][1:9].tolist()


def test_the_snippets_run_for_positions_and_for_fixed_rows(tmp_path, monkeypatch):
    dense = binpack.write(tmp_path / "dense" / "a.binpack", *binpack.GOLDEN).parent
    tokenmill.build("loaders/binpack", tmp_path / "chess", data_dir=dense, workers=1)
    monkeypatch.chdir(tmp_path / "chess")
    batch = run_snippets((tmp_path / "chess" / "README.md").read_text())["batch"]
    assert sorted(batch["targets"]) == [-1, 0.5, 3]

    np.save(tmp_path / "rows.npy", np.arange(60, dtype=np.uint16).reshape(6, 10))
    tokenmill.export(tmp_path / "rows.npy", format="parquet", out=tmp_path / "rows", eos_id=99)
    monkeypatch.chdir(tmp_path / "rows")
    found = run_snippets((tmp_path / "rows" / "README.md").read_text())
    assert found["row"]["tokens"] == list(range(10)) and found["batch"]["targets"].shape == (6, 8)
