import pytest

from tokenmill.storage.numbering import missing_names


@pytest.mark.parametrize(
    ("names", "missing"),
    [
        ("a1.bin a2.bin a4.bin", "a3.bin"),
        ("v2/a_000.ds v2/a_003.ds", "v2/a_001.ds v2/a_002.ds"),
        ("a-000.jsonl.bz2 a-002.jsonl.bz2", "a-001.jsonl.bz2"),
        ("a-00000-of-00002.npy", "a-00001-of-00002.npy"),
        ("a-00001-of-00002.npy", "a-00000-of-00002.npy"),
        ("a-00002-of-00002.npy", "a-00001-of-00002.npy"),
        ("a-00000-of-00002-0123456789abcdef.parquet", "a-00001-of-00002-*.parquet"),
        ("a-1-of-2.bin a-2-of-2.bin b-0-of-2.bin b-1-of-2.bin b-2-of-2.bin", ""),
        ("web_val_000000.bin web_train_000001.bin web_train_000002.bin", ""),
        ("2019.bin 2021.bin news-2024-01-05.bin news-2024-01-07.bin", ""),
        ("context_512.bin context_2048.bin", ""),
        ("1/a.bin 3/a.bin", ""),
    ],
)
def test_the_numbers_in_names_show_which_shards_are_missing(names, missing):
    assert list(missing_names(names.split())) == missing.split()
