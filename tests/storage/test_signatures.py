import gzip
import io
import pickle
import tarfile

import numpy as np
import pyarrow as pa
import pytest

from tokenmill.errors import DataError
from tokenmill.storage import signatures


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def tar(buffer):
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("0.txt"))


def arrow_stream(buffer):
    table = pa.table({"text": ["a"]})
    with pa.ipc.new_stream(buffer, table.schema) as writer:
        writer.write(table)


@pytest.mark.parametrize(
    ("name", "data", "key"),
    [
        ("ids.bin", pickle.dumps(["a", "b"]), "pickle"),
        ("ids.bin", pickle.dumps(["a", "b"], 2), "pickle"),
        ("ids.npz", written(lambda buffer: np.savez(buffer, [1])), "npz"),
        ("ids", written(lambda buffer: np.save(buffer, [1])), "npy"),
        ("shard", written(tar), "tar"),
        ("shard", written(arrow_stream), "arrow"),
        ("c4.tfrecord-00000-of-01024", b"\x10" + bytes(7), "tfrecord"),
        ("shard.00000.mds.gz", gzip.compress(b"", mtime=0), "mds"),
        ("a.jsonl.gz", gzip.compress(b"", mtime=0), "gzip"),
        ("a.pkl", b"version https://git-lfs.github.com/spec/v1\n", "lfs"),
    ],
)
def test_a_format_is_told_by_content_or_suffix(name, data, key):
    assert signatures.recognise(name, data[: signatures.HEAD_BYTES]).key == key


def test_ids_are_not_taken_for_a_format_whatever_the_first_one_is():
    rest = np.arange(300, 340).astype("<u2").tobytes()
    heads = (first.to_bytes(2, "little") + rest for first in range(1 << 16))
    assert not any(map(signatures.by_content, heads))


def test_a_pointer_is_refused_with_the_command_that_fetches_the_data():
    signatures.refuse_lfs_pointer("a.txt", b"version 2 of the text")
    with pytest.raises(DataError, match=r"a\.txt is a Git LFS pointer.*git lfs pull"):
        signatures.refuse_lfs_pointer("a.txt", b"version https://git-lfs.github.com/spec/v1\n")
