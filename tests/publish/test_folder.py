import shutil

import datasets
import pytest

import tokenmill
from tests.support.faults import disk_faults
from tests.support.published import REPO, files_in, loader_rows
from tokenmill import DataError, StorageError
from tokenmill.publish.ledger import LEDGER


def export(data, out, config="1k", **options):
    return tokenmill.export(data, format="parquet", out=out, config=config, **options)


def test_the_folder_holds_what_a_push_sends(hub, mix, tmp_path):
    tokenmill.push(mix, REPO, ["1k", "2k"])
    export(mix, tmp_path / "out", ["1k", "2k"])
    folder, repo = files_in(tmp_path / "out"), hub.files(REPO)
    del repo[".gitattributes"], repo["README.md"], folder["README.md"]
    assert folder == repo


def test_stock_datasets_loads_the_folder_with_other_weights(mix, tmp_path):
    weights = {"web": 1, "code": 5}
    export(mix, tmp_path / "out", weight=weights)
    rows = loader_rows("loaders/token_bin", "1k", "train", data_dir=mix, weights=weights)
    assert list(datasets.load_dataset(str(tmp_path / "out"), "1k", streaming=True)["train"]) == rows
    assert loader_rows("loaders/token_bin", "1k", "train", data_dir=tmp_path / "out") == rows


def test_a_second_export_writes_nothing(mix, tmp_path):
    export(mix, tmp_path / "out")
    with disk_faults() as record:
        export(mix, tmp_path / "out")
    assert record.calls == []


def test_a_full_disk_at_any_file_leaves_whole_data_or_a_marker_and_a_rerun_finishes(
    mix, other_mix, tmp_path
):
    export(mix, tmp_path / "old")
    (tmp_path / "old" / "notes.txt").write_text("Mine")
    old = files_in(tmp_path / "old")
    export(other_mix, tmp_path / "clean", "2k")
    clean = files_in(tmp_path / "clean") | {"notes.txt": b"Mine"}
    with disk_faults(kinds=("rename",)) as record:
        export(other_mix, shutil.copytree(tmp_path / "old", tmp_path / "counted"), "2k", prune=True)
    count = len(record.calls)
    for nth in {1, 2, 3, count // 2, *range(count - 5, count)}:
        out = shutil.copytree(tmp_path / "old", tmp_path / str(nth))
        with disk_faults(nth, kinds=("rename",)), pytest.raises(StorageError):
            export(other_mix, out, "2k", prune=True)
        found = files_in(out).items() | {(LEDGER, old[LEDGER]), (LEDGER, clean[LEDGER])}
        if not (old.items() <= found or clean.items() <= found):
            with pytest.raises(DataError, match="incomplete"):
                tokenmill.open_tokens(out)
        export(other_mix, out, "2k", prune=True)
        assert files_in(out) == clean
        assert not (out / "parquet" / "1k").exists()
