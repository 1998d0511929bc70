import glob
import os
import random

from tokenmill import storage

NAMES = ["a.bin", "b.txt", ".c.bin", "d/a.bin", "d/e/a.bin", "d/.f/a.bin", "g/d/b.txt", "g/e/a.bin"]


def test_listing_and_matching_agree_with_pythons_glob(tmp_path):
    for name in NAMES:
        storage.write_bytes(tmp_path / name, b"x")
    rng, found = random.Random(0), 0
    for _ in range(300):
        parts = rng.choices(["*", "**", "d", "[de]", "?", ".*"], k=rng.randrange(3))
        pattern = os.path.join(tmp_path, *parts, rng.choice(["*", "**", "*.bin", "[a].*", ".*"]))
        expected = set(filter(os.path.isfile, glob.glob(pattern, recursive=True)))
        assert [file.url for file in storage.list_files(pattern)] == sorted(expected), pattern
        paths = [str(tmp_path / name) for name in NAMES]
        assert {path for path in paths if storage.matches(path, pattern)} == expected, pattern
        found += bool(expected)
    assert found > 100


def test_a_web_urls_host_and_query_hold_no_wildcards():
    assert not storage.is_glob("http://[::1]/a.bin?key=*")
    assert all(map(storage.is_glob, ["http://host/*.bin?key=1", "s3://b/a?.bin", "a/[bc]"]))
