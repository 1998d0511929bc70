import pytest

from tokenmill import UsageError, storage
from tokenmill.storage import HubAddress

PARQUET = HubAddress("o/n", "refs/convert/parquet", "a b/c")


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("hf://datasets/o/n", HubAddress("o/n")),
        ("HF://datasets/o/n/", HubAddress("o/n")),
        ("hf://datasets/o/n@v1//a/./b%20?/", HubAddress("o/n", "v1", "a/b%20?")),
        ("hf://datasets/o/n@refs/pr/3/a", HubAddress("o/n", "refs/pr/3", "a")),
        ("hf://datasets/o/n@refs/convert/parquet/a b/c", PARQUET),
        ("hf://datasets/o/n@refs%2Fconvert%2Fparquet/a b/c", PARQUET),
        ("hf://o/n/a", HubAddress("o/n", None, "a", "models")),
        ("hf://models/o/n@v1", HubAddress("o/n", "v1", "", "models")),
        ("https://huggingface.co/datasets/o/n/?row=1#top", HubAddress("o/n")),
        ("https://hf.co/datasets/o/n/tree/refs/convert/parquet/a%20b/c", PARQUET),
        ("http://mirror/hf/datasets/o/n/blob/refs%2Fconvert%2Fparquet/a%20b/c?x=1", PARQUET),
        ("https://huggingface.co.example.org/datasets/o/n", None),
        ("/datasets/o/n", None),
        ("o/n", None),
    ],
)
def test_every_spelling_is_parsed_and_written_back(text, address, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", "http://mirror/hf/")
    assert HubAddress.parse(text) == address
    assert address is None or HubAddress.parse(address.url) == address


@pytest.mark.parametrize("root", ["hf://datasets/o/n@refs/pr/1", "hf://models/o/n", "hf://o/n"])
def test_a_parent_never_leaves_the_repo(root):
    assert HubAddress.parse(storage.parent(storage.parent(root + "/a"))) == HubAddress.parse(root)


def test_a_bucket_is_not_taken_for_a_model():
    with pytest.raises(UsageError, match="buckets"):
        HubAddress.parse("hf://buckets/o/b/a.jsonl")


def test_a_revision_is_applied_or_refused():
    assert storage.with_revision("hf://datasets/o/n/a", "x/y") == "hf://datasets/o/n@x%2Fy/a"
    for location in ("hf://datasets/o/n@v1/a", "/data", "s3://bucket/a"):
        with pytest.raises(UsageError, match="revision"):
            storage.with_revision(location, "v2")
