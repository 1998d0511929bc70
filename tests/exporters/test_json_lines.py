import datetime
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenmill
from tests.support import builds, chats
from tokenmill import UsageError

TEXTS = [f'{n} {text} "é" \u2028 中\n' for n, text in enumerate(builds.texts(600, longest=20))]


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jsonl")
    rows = [{"text": text, "n": n, "about": {"odd": [n % 2]}} for n, text in enumerate(TEXTS)]
    (folder / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows[:500]))
    builds.write_jsonl(folder / "b.jsonl", TEXTS[500:])
    (folder / "mix.toml").write_text(
        '[sources.a]\nfiles = "a.jsonl"\nkeep = ["n", "about"]\n[sources.b]\nfiles = "b.jsonl"\n'
    )
    tokenmill.build(folder / "mix.toml", folder / "data", builds.train(folder / "t"), val_ratio=0)
    wanted = [
        row | {"source": "a", "input_file": "a.jsonl", "input_row": row["n"]} for row in rows[:500]
    ]
    return folder / "data", wanted + [{"text": text, "source": "b"} for text in TEXTS[500:]]


@pytest.mark.parametrize("shuffle", [False, True])
def test_each_document_has_its_text_source_and_columns(data, tmp_path, shuffle):
    written = tokenmill.export(data[0], "jsonl", tmp_path / "out.jsonl", shuffle=shuffle)
    found = lines(tmp_path / "out.jsonl")
    assert sorted(found, key=lambda row: int(row["text"].split()[0])) == data[1]
    assert ([row for row in found if "n" in row] != data[1][:500]) == shuffle
    assert written.documents == 600


def test_a_joined_document_spells_the_eos_between_its_parts(data, tmp_path):
    view = tokenmill.select(data[0], tmp_path / "v", where="n < 4", concat_by="n // 2")
    tokenmill.export(view, "jsonl", tmp_path / "out.jsonl")
    wanted = [builds.EOS.join(TEXTS[n : n + 2]) for n in (0, 2)]
    assert [row["text"] for row in lines(tmp_path / "out.jsonl")] == wanted


def test_bare_ids_need_their_tokenizer(data, tmp_path):
    tokenmill.open_tokens(data[0], source="b")[:].tofile(bare := tmp_path / "bare.bin")
    given = {"eos_id": 0, "input_dtype": "uint16"}
    with pytest.raises(UsageError, match="Pass --tokenizer"):
        tokenmill.export(bare, "jsonl", tmp_path / "out.jsonl", **given)
    tokenmill.export(bare, "jsonl", tmp_path / "out.jsonl", tokenizer=data[0], **given)
    assert [row["text"] for row in lines(tmp_path / "out.jsonl")] == TEXTS[500:]


def test_values_that_json_lacks_and_empty_documents_keep_their_places(data, tmp_path):
    day = datetime.date(2020, 1, 2)
    columns = {"ids": [[], [], [5, 0], []], "x": [1.0, 2.0, float("nan"), 4.0]}
    columns |= {"text": list("abcd"), "day": [day] * 4}
    pq.write_table(pa.table(columns), file := tmp_path / "a.parquet")
    options = {"text_field": "ids", "keep": ["x", "text", "day"], "val_ratio": 0}
    built = tokenmill.build(file, tmp_path / "d", data[0], **options)
    tokenmill.export(built, "jsonl", tmp_path / "out.jsonl")
    found = [(row["x"], row["_text"], row["day"]) for row in lines(tmp_path / "out.jsonl")]
    assert found == [(x, t, "2020-01-02") for x, t in zip([1, 2, None, 4], "abcd", strict=True)]


def test_a_loss_mask_and_a_compressed_name_are_refused(data, tmp_path):
    with pytest.raises(UsageError, match="not be compressed"):
        tokenmill.export(data[0], "jsonl", tmp_path / "out.jsonl.gz")
    chats.chat_tokenizer(chats.CHATML).save_pretrained(tmp_path / "chatml")
    text = builds.write_jsonl(tmp_path / "chat.jsonl", chats.conversations(5), "messages")
    chat = tokenmill.build(text, tmp_path / "chat", tmp_path / "chatml", messages="messages")
    with pytest.raises(UsageError, match="--drop-mask"):
        tokenmill.export(chat, "jsonl", tmp_path / "out.jsonl")


def test_a_float32_keeps_its_digits_wherever_it_is_shown(tmp_path, cli):
    kept = {"score": 0.65, "deep": {"all": [0.1, None, 1e-7], "name": "x"}}
    deep = pa.struct({"all": pa.list_(pa.float32()), "name": pa.string()})
    schema = pa.schema({"text": pa.string(), "score": pa.float32(), "deep": deep})
    table = pa.Table.from_pylist([{"text": "a", **kept}, {"text": "b"}], schema)
    pq.write_table(table, tmp_path / "a.parquet")
    tok = builds.train(tmp_path / "t")
    built = tokenmill.build(tmp_path / "a.parquet", tmp_path / "d", tok, keep=[*kept], val_ratio=0)
    said = cli("export", built.path, "--format", "jsonl", "--out", tmp_path / "out.jsonl").stdout
    assert said.startswith("Wrote the text of 4 tokens")
    first, second = lines(tmp_path / "out.jsonl")
    assert second["score"] is None and second["deep"] is None
    summary = {name: one["first"] for name, one in tokenmill.inspect(built)["columns"].items()}
    for found in (first, tokenmill.open_tokens(built).columns(0), summary):
        assert {name: found[name] for name in kept} == kept
