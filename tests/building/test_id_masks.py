import json
import random

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenmill
from tests.support.chats import masked_documents
from tokenmill import DataError, UsageError

rng = random.Random(0)
IDS = [[rng.randrange(1, 300) for _ in range(rng.randrange(2, 40))] for _ in range(300)]
MASKS = [[int(at >= n % len(ids)) for at in range(len(ids))] for n, ids in enumerate(IDS)]


def labels(ids, mask):
    return [token if is_target else -100 for token, is_target in zip(ids, mask, strict=True)]


def padded(ids, mask):
    left, right = [0] * (len(ids) % 3), [0] * (len(ids) % 4)
    return {
        "input_ids": left + ids + right,
        "labels": [-100] * len(left) + labels(ids, mask) + right,
        "attention_mask": left + [1] * len(ids) + right,
    }


LAYOUTS = {
    "labels": lambda ids, mask: {"input_ids": ids, "labels": labels(ids, mask)},
    "assistant": lambda ids, mask: {"input_ids": ids, "assistant_masks": mask},
    "booleans": lambda ids, mask: {"input_ids": ids, "completion_mask": list(map(bool, mask))},
    "floats": lambda ids, mask: {"input_ids": ids, "completion_mask": list(map(float, mask))},
    "padded": padded,
}


def given(folder, kind, rows):
    path = folder / f"rows.{kind}"
    if kind == "jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif kind == "json":
        path.write_text(json.dumps(rows))
    elif kind == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=70)
    elif kind == "dataset":
        return datasets.Dataset.from_list(rows)
    else:
        return datasets.IterableDataset.from_generator(lambda: iter(rows))
    return path


def built(folder, kind, rows, **options):
    return tokenmill.build(given(folder, kind, rows), folder / "out", shard_tokens=900, **options)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["jsonl", "json", "parquet", "dataset", "generator"])
def test_ids_keep_their_mask_and_lose_their_padding(tmp_path, kind, layout):
    result = built(tmp_path, kind, list(map(LAYOUTS[layout], IDS, MASKS)))
    assert masked_documents(result) == list(zip(IDS, MASKS, strict=True))
    assert f"targets are {sum(map(sum, MASKS)) / sum(map(len, MASKS)):.1%}" in str(result)
    assert ("dropped as padding" in str(result)) == (layout == "padded")
    assert ("nothing dropped" in str(result)) == (layout != "padded")


def test_labels_that_are_a_token_ahead_mark_the_same_targets(tmp_path):
    rows = [{"input_ids": [5, 6, 7, 8], "labels": [-100, 7, 8, -100]}]
    assert masked_documents(built(tmp_path, "jsonl", rows)) == [([5, 6, 7, 8], [0, 0, 1, 1])]


@pytest.mark.parametrize("other", [3, "spam", ["B-PER", "O"], [5, 6], None])
@pytest.mark.parametrize("kind", ["jsonl", "parquet", "dataset"])
def test_labels_that_mask_nothing_leave_a_dataset_with_no_mask(tmp_path, kind, other):
    out = tmp_path / "out"
    assert masked_documents(built(tmp_path, kind, [{"input_ids": [5, 6], "labels": other}] * 3))
    assert "target_tokens" not in (out / "manifest.json").read_text()
    assert not list(out.rglob("*.mask"))


def test_a_row_without_the_field_is_all_targets(tmp_path):
    rows = [{"input_ids": [1, 2]}] * 900 + [{"input_ids": [3, 4], "labels": [-100, 4]}]
    found = masked_documents(built(tmp_path, "jsonl", rows))
    assert found == [([1, 2], [1, 1])] * 900 + [([3, 4], [0, 1])]


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ([5, 6], "has 2 values for 3 ids"),
        ([9, 9, 9], "is not the ids"),
        ([5, None, 7], "is not the ids|more than whole numbers"),
    ],
)
@pytest.mark.parametrize(("kind", "place"), [("jsonl", "line 2"), ("parquet", "row 2")])
def test_labels_that_fit_no_ids_are_refused_by_place(tmp_path, kind, place, bad, words):
    rows = [{"input_ids": [5, 6, 7], "labels": one} for one in ([-100, 6, 7], bad)]
    with pytest.raises(DataError, match=f"{place}: 'labels' .*({words})"):
        built(tmp_path, kind, rows)
    kept = masked_documents(built(tmp_path, kind, rows, on_error="skip"))
    assert kept == [([5, 6, 7], [0, 1, 1])]


def test_a_mask_of_zeros_is_warned_of(tmp_path, caplog):
    built(tmp_path, "jsonl", [{"input_ids": [5, 6], "assistant_masks": [0, 0]}])
    assert "No token of train/default is a target" in caplog.text


def test_a_dataset_whose_mask_has_changed_is_not_taken_for_the_same(tmp_path):
    built(tmp_path, "dataset", [{"input_ids": [5, 6], "completion_mask": [0, 1]}])
    with pytest.raises(UsageError, match="The input has changed"):
        built(tmp_path, "dataset", [{"input_ids": [5, 6], "completion_mask": [1, 0]}])
