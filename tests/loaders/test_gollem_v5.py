import json
import os

import numpy as np
import pytest

import tokenmill
from tests.support.loading import column, cut
from tokenmill.loaders.gollem_v5.parts import PUBLISHED

NAMES = ["train.bin", "fineweb_edu_clean.bin", "openstax_clean.bin", "val.bin"]


def write_ranges(folder, ranges):
    lines = [json.dumps({"bin_byte_start": a, "bin_byte_end": b}) + "\n" for a, b in ranges]
    (folder / "fineweb_overlap_docs.jsonl").write_text("".join(lines))


@pytest.fixture
def parts(tmp_path):
    ids = np.split(
        np.random.default_rng(0).integers(1, 12288, 9000).astype("<u2"), [3000, 7000, 7700]
    )
    for name, part in zip(NAMES, ids, strict=True):
        part.tofile(tmp_path / name)
    write_ranges(tmp_path, [(600, 800), (20, 100), (100, 200)])
    return ids


@pytest.mark.parametrize("streaming", [True, False])
def test_rows_are_the_merged_tokens_for_any_repeat(load, parts, tmp_path, streaming):
    corpus, fineweb, openstax, val = parts
    kept = np.delete(fineweb, [*range(10, 100), *range(300, 400)])
    for given, times in (({}, 4), ({"os_repeat": 0}, 0), ({"os_repeat": 2}, 2)):
        both = load("loaders/gollem_v5", data_dir=tmp_path, streaming=streaming, **given)
        assert column(both["train"]) == cut(
            np.concatenate([corpus, kept, *[openstax] * times]), 1024
        )
        [row] = both["validation"]
        assert row == {"tokens": val[:1024].tolist(), "input_ids": [12285, *val[:1023].tolist()]}


def test_other_ranges_make_the_cache_stale(load, parts, tmp_path):
    for start in (0, 2):
        write_ranges(tmp_path, [(start, start + 2)])
        rows = load("loaders/gollem_v5", data_dir=tmp_path, context_size=1, split="train")
        assert rows[3000]["tokens"] == [parts[1][0 if start else 1]]


def test_validation_is_optional_and_the_other_parts_are_not(load, parts, tmp_path):
    (tmp_path / "val.bin").unlink()
    assert list(load("loaders/gollem_v5", data_dir=tmp_path, streaming=True)) == ["train"]
    (tmp_path / "openstax_clean.bin").unlink()
    with pytest.raises(tokenmill.TokenmillError, match=r"openstax_clean\.bin"):
        load("loaders/gollem_v5", data_dir=tmp_path, streaming=True)


def test_at_the_published_sizes_the_last_row_is_the_end_of_openstax(load, parts, tmp_path, caplog):
    corpus, skipped, kept, openstax = PUBLISHED.values()
    for name, count in zip(NAMES, [corpus, skipped + kept, openstax - 700], strict=False):
        os.truncate(tmp_path / name, 2 * count)
    with open(tmp_path / "openstax_clean.bin", "ab") as file:
        file.write(parts[2].tobytes())
    write_ranges(tmp_path, [(2, 2 + 2 * skipped)])
    given = {"data_dir": tmp_path, "streaming": True, "split": "train"}
    tables = load("loaders/gollem_v5", **given)._ex_iterable.tables
    assert "not the published" not in caplog.text
    rows, remainder = divmod(8_293_595_760, 1024)
    assert tables.rows == rows
    [(table, _)] = tables.read([(rows - 1, rows)])
    assert table["tokens"][0].as_py()[remainder - 700 :] == parts[2][: 700 - remainder].tolist()
