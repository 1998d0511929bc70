import subprocess
import sys

import pyarrow as pa
import pytest
import xxhash

from tests.support.documents import (
    COMPRESSORS,
    TEXTS,
    arrow,
    delimited,
    jsonl,
    noise,
    parquet,
    read,
    skipping,
    small_batches,
    write,
)
from tokenmill import DataError, StorageError, storage
from tokenmill.documents import (
    Documents,
    ReadOptions,
    ReadReport,
    data_files,
    plan_units,
    read_documents,
    split_by_hash,
)

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"
PAGE = "\n<!DOCTYPE html>\n<html><body>503 Service Unavailable</body></html>\n"


def each_format(texts):
    return {
        "a.jsonl": jsonl(texts).encode(),
        "a.jsonl.zst": COMPRESSORS["zst"](jsonl(texts).encode()),
        "a.jsonl.gz": COMPRESSORS["gz"](jsonl(texts).encode()),
        "a.csv": delimited(texts).encode(),
        "a.parquet": parquet({"text": texts}, row_group_size=50),
        "a.arrow": arrow({"text": texts}, rows=50),
    }


@pytest.mark.parametrize("name", [*each_format(["a"]), "a.txt"])
@pytest.mark.parametrize(("data", "cause"), [(POINTER, "Git LFS pointer"), (PAGE, "HTML")])
def test_a_stand_in_for_the_data_is_an_error_or_one_loss(tmp_path, name, data, cause):
    write(tmp_path / name, data)
    write(tmp_path / "b.jsonl", jsonl(TEXTS))
    with pytest.raises(DataError, match=f"{name}: .*{cause}"):
        read(tmp_path)
    documents, (loss,) = skipping(tmp_path, unit_bytes=30)
    assert documents == TEXTS
    assert loss.startswith(f"{name}: ")


def test_a_page_named_as_one_is_a_document(tmp_path):
    assert read(write(tmp_path / "a.html", PAGE)) == [PAGE]


def test_other_projects_json_is_read(fixtures):
    for name, characters in ("cc_en_head-0091.jsonl.gz", 94_106), ("c4-sample.01.json.gz", 14_597):
        documents = read(fixtures / "text" / name)
        assert (len(documents), sum(map(len, documents))) == (10, characters)
    with pytest.raises(DataError, match=r"(?s)'message'.*--text-field"):
        read(fixtures / "text/message.jsonl.zst")
    assert read(fixtures / "text/message.jsonl.zst", text_field="message") == ["this is a test"]


def test_what_is_clearly_not_data_is_passed_over():
    def kept(names, **options):
        files = [storage.File(name, name, 1, "") for name in names.split()]
        return " ".join(file.name for file in data_files(files, **options)[0])

    junk = "README.md LICENSE .DS_Store ._a.jsonl _SUCCESS .git/x __MACOSX/a.txt"
    junk += " dataset_info.json a.png"
    assert kept(f"a.jsonl notes.txt get.py sub/README.md {junk}") == "a.jsonl notes.txt"
    assert kept(f"a.py guide/README.md _index.md {junk}") == "a.py guide/README.md _index.md"
    assert kept("README.md a.md ._a.md", chosen=True) == "README.md a.md"
    assert kept("a.txt old/manifest.json old/tokenizer.json old/README.md") == "a.txt"


def test_validation_is_pinned_to_a_hash_of_the_content():
    texts = [f"document {n}" for n in range(10_000)]
    whole = Documents.from_texts(pa.array(texts, pa.large_string()))
    kept, held = (part.texts.to_pylist() for part in split_by_hash(whole, 0.01))
    assert held == [t for t in texts if xxhash.xxh3_64_intdigest(t.encode()) < 0.01 * 2**64]
    assert held[:5] == [texts[n] for n in (7, 21, 241, 351, 402)]
    assert sorted(kept + held) == sorted(texts)
    later = split_by_hash(whole.span(403, len(whole)), 0.01)[1]
    assert later.texts.to_pylist() == held[5:]
    assert not len(split_by_hash(whole, 0)[1])


def test_a_file_that_shrinks_after_listing_is_never_skipped(tmp_path):
    options = ReadOptions(on_error="skip")
    (unit,) = plan_units(storage.list_files(write(tmp_path / "a.jsonl", jsonl(TEXTS))), options)
    write(tmp_path / "a.jsonl", jsonl(TEXTS[:1]))
    with pytest.raises(StorageError, match="shrank"):
        list(read_documents(unit, options, ReadReport()))


def test_remote_batches_equal_local_ones_through_faults(tmp_path, hub, monkeypatch):
    small_batches(monkeypatch, 100_000)
    files = each_format(noise(300, 1000))
    url = hub.serve(files)

    def batches(location):
        units = plan_units(storage.list_files(location), ReadOptions(), 130_000)
        found = (
            batch for unit in units for batch in read_documents(unit, ReadOptions(), ReadReport())
        )
        return [batch["default"].texts.to_pylist() for batch in found]

    for name, data in files.items():
        hub.fail("drop", f"GET .*{name}", skip=name in ("a.parquet", "a.arrow"))
        assert batches(f"{url}/{name}") == batches(write(tmp_path / name, data))


@pytest.mark.parametrize("name", each_format(["a"]))
def test_skipping_never_covers_a_network_error(hub, name):
    url = hub.serve({name: each_format(noise(300, 1000))[name]})
    hub.fail(403, "GET", times=100, skip={"a.parquet": 2, "a.arrow": 3}.get(name, 0))
    with pytest.raises(StorageError, match="403"):
        skipping(f"{url}/{name}")


def test_only_the_needed_columns_are_downloaded(hub):
    texts = noise(400, 2000)
    files = [
        {"other": other, "text": text} for text, other in zip(texts, noise(400, 8000), strict=True)
    ]
    data = parquet(
        {"files": [[f] for f in files]},
        row_group_size=100,
        compression="none",
        write_statistics=False,
    )
    report = ReadReport()
    url = hub.serve({"a.parquet": data}) + "/a.parquet"
    assert read(url, 1_500_000, report, explode="files") == texts
    assert report.fetched == pytest.approx(800_000, rel=0.02)
    assert hub.bytes_sent("a.parquet") < 1.2 * 800_000


def test_pieces_of_a_remote_file_download_little_more_than_the_file(hub):
    texts = noise(4000, 2000)
    data = jsonl(texts).encode()
    assert read(hub.serve({"a.jsonl": data}) + "/a.jsonl", 2_100_000) == texts
    assert hub.bytes_sent("a.jsonl") < 1.2 * len(data)


def test_reading_imports_nothing_heavy_and_stopping_early_exits(tmp_path):
    for name, data in each_format(noise(300, 1000)).items():
        write(tmp_path / name, data)
    write(tmp_path / "b.txt", "a\n--\nb")
    script = """
import sys
from tokenmill import storage
from tokenmill.documents import *
from tokenmill.documents import limits
import tokenmill.recipes
limits.BATCH_BYTES = limits.CHUNK_BYTES = 10_000
options, left_open = ReadOptions(separator="--"), []
for file in storage.list_files(sys.argv[1]):
    tests = (Filter("text", "not_in", ("x",)),) * (file.name != "b.txt")
    (unit,) = plan_units([file], options)
    left_open.append(read_documents(unit, options, ReadReport(), {"": tests}))
    split_by_hash(next(left_open[-1])[""], 0.5)
print(len(left_open), {"pandas", "pyarrow.dataset", "fsspec", "yaml"} & set(sys.modules))
"""
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path], capture_output=True, timeout=120
    )
    assert (done.returncode, done.stdout.strip()) == (0, b"7 set()"), done.stderr
