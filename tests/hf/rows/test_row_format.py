"""The columns of token rows: labels in line with the inputs, and a BOS where one is due."""

from pathlib import Path

import datasets
import pytest

import tokenmill
from tests.support.loading import column

RELEASED = Path(__file__).parents[2] / "released" / "0.2.0"


@pytest.mark.parametrize("config", ["documents", "512"])
def test_masked_rows_line_up_as_hugging_face_models_expect(load, tmp_path, config):
    data = RELEASED / "mix"
    tokenmill.export(data, "parquet", tmp_path / "repo", config=[config])
    for rows in (
        load("loaders/token_bin", config, data_dir=data, split="train", streaming=True),
        load("loaders/token_bin", config, data_dir=data, split="train"),
        datasets.load_dataset(str(tmp_path / "repo"), config, split="train", cache_dir=tmp_path),
    ):
        assert rows.column_names[:2] == ["input_ids", "labels"]
        assert "tokens" not in rows.column_names
        pairs = [pair for row in rows for pair in zip(row["input_ids"], row["labels"], strict=True)]
        assert {label == id for id, label in pairs if label != -100} == {True}
        assert any(label == -100 for _, label in pairs)


@pytest.mark.parametrize("bos", [None, True, False])
def test_windows_of_text_have_the_bos_that_a_build_has(load, tmp_path, bos):
    text, tokenizer = RELEASED / "loaders/parts", RELEASED / "loaders/bos"
    given = {"context_size": 16, "split": "train", "streaming": True}
    rows = column(load("loaders/text_corpus", data_dir=text, tokenizer=tokenizer, bos=bos, **given))
    built = tokenmill.build(text, tmp_path / "out", tokenizer, bos=bos)
    assert rows == column(load("loaders/token_bin", data_dir=built, **given))
    bos_id = tokenmill.open_tokens(built).vocab_size - 1
    assert (rows[0][0] == bos_id) == (bos is not False)
