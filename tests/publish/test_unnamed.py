"""A push deletes nothing that it does not name, and leaves nothing stale."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import tokenmill
from tests.support.published import REPO, files_in, metadata, parquet_rows
from tokenmill import StorageError, UsageError


def test_a_second_config_joins_the_first_as_if_both_were_named(hub, mix):
    tokenmill.push(mix, "org/both", ["2k", "1k"])
    tokenmill.push(mix, REPO, "2k")
    pushed = tokenmill.push(mix, REPO, "1k")
    files, both = hub.files(REPO), hub.files("org/both")
    both["README.md"] = both["README.md"].replace(b"both`", b"data`").replace(b"/both", b"/data")
    assert not pushed.removed and files == both
    for options in {"config": "1k"}, {}, {"split": "validation"}:
        assert tokenmill.push(mix, REPO, **options).url == pushed.url
    assert tokenmill.push(mix, REPO, "1k", prune=True).removed
    assert [entry["config_name"] for entry in metadata(hub.files(REPO))["configs"]] == ["1k"]


def test_files_that_are_pushed_one_at_a_time_make_one_dataset(hub, tmp_path):
    ids = {name: np.random.default_rng(n).integers(0, 300, 3000) for n, name in enumerate("tv")}
    for name in "train", "val":
        np.save(tmp_path / f"{name}.npy", ids[name[0]])
        pushed = tokenmill.push(tmp_path / f"{name}.npy", REPO, "512", eos_id=7)
    for split in "train", "validation":
        assert (tokenmill.open_tokens(pushed, split)[:] == ids[split[0]]).all()
        assert len(parquet_rows(hub.files(REPO), "512", split)) == 5
    tokenmill.verify(pushed.url)
    with pytest.raises(UsageError, match=r"the split train.*--prune"):
        tokenmill.push(tmp_path / "val.npy", REPO, "512", eos_id=8)


def test_an_interrupted_push_still_keeps_what_it_does_not_name(hub, mix, small_commits):
    for repo in "org/clean", REPO:
        tokenmill.push(mix, repo, "2k", split="validation")
    tokenmill.push(mix, "org/clean", "1k", split="train")
    hub.fail(403, "POST .*/commit/", skip=2)
    with pytest.raises(StorageError):
        tokenmill.push(mix, REPO, "1k", split="train")
    assert "INCOMPLETE" in hub.files(REPO)
    tokenmill.push(mix, REPO, "1k", split="train")
    files, clean = hub.files(REPO), hub.files("org/clean")
    assert parquet_rows(files, "2k", "validation") and metadata(files) == metadata(clean)
    assert files | {"README.md": b""} == clean | {"README.md": b""}


@pytest.mark.parametrize(
    ("lost", "other", "options"),
    [
        ("the config 2k", True, {"config": "1k"}),
        ("the source web", False, {"config": "2k", "source": "code"}),
        (
            "the train split of the config 2k",
            False,
            {"config": "2k", "split": "val", "columns": "hf"},
        ),
    ],
)
def test_what_cannot_stay_is_deleted_only_with_prune(hub, mix, other_mix, lost, other, options):
    tokenmill.push(mix, REPO, "2k")
    before, data = hub.files(REPO), other_mix if other else mix
    for dry_run in True, False:
        with pytest.raises(UsageError, match=f"{lost}.*--prune"):
            tokenmill.push(data, REPO, **options, dry_run=dry_run)
    assert hub.files(REPO) == before
    assert tokenmill.push(data, REPO, **options, prune=True).removed


def test_a_whole_dataset_never_inherits_the_validation_split_of_another(mix, tmp_path):
    tokenmill.export(mix, "parquet", tmp_path / "out")
    before = files_in(tmp_path / "out")
    tokenmill.build(mix, tmp_path / "train", val_ratio=0)
    with pytest.raises(UsageError, match=r"the split validation.*--prune"):
        tokenmill.export(tmp_path / "train", "parquet", tmp_path / "out")
    assert files_in(tmp_path / "out") == before


def test_masked_rows_in_the_layout_of_an_earlier_release_do_not_stay(mix, tmp_path):
    tokenmill.export(mix, "parquet", tmp_path, config="2k")
    for path in tmp_path.glob("parquet/2k/*/*/*.parquet"):
        rows = pq.read_table(path)
        pq.write_table(rows.append_column("labels", rows["tokens"]), path)
    with pytest.raises(UsageError, match=r"the config 2k.*--prune"):
        tokenmill.export(mix, "parquet", tmp_path, config="1k")
