"""Other tools' token files, written from their published layouts and without tokenmill's code."""

import gzip
import itertools
import json
import struct

import numpy as np

EOS = 50256


def documents(count, seed=0, vocab_size=EOS, eos=EOS, longest=60):
    """Ids with the skew of language, each document ending with `eos`."""
    random = np.random.default_rng(seed)
    sizes = random.integers(1, longest, count)
    return [[*(vocab_size ** random.random(size)).astype(int).tolist(), eos] for size in sizes]


def flat(docs):
    return list(itertools.chain.from_iterable(docs))


def ends(docs):
    return list(itertools.accumulate(map(len, docs)))


def write_raw(path, docs, dtype="<u2"):
    path = path.with_name(path.name + ".bin")
    path.parent.mkdir(parents=True, exist_ok=True)
    np.array(flat(docs), dtype).tofile(path)
    return path


def write_llmc(path, docs, dtype="<u2"):
    path = write_raw(path, docs, dtype)
    header = np.zeros(256, "<i4")
    header[:3] = *((20240520, 1) if dtype == "<u2" else (20240801, 7)), len(flat(docs))
    path.write_bytes(header.tobytes() + path.read_bytes())
    return path


def write_megatron(path, docs, dtype="<u2", sentence=None):
    """With `sentence`, a document is several sequences of at most that length."""
    path = write_raw(path, docs, dtype)
    step = sentence or 1 << 30
    pieces = [[len(doc[at : at + step]) for at in range(0, len(doc), step)] for doc in docs]
    lengths, width = flat(pieces), np.dtype(dtype).itemsize
    offsets = [width * at for at in itertools.accumulate(lengths, initial=0)][:-1]
    code = {"<u2": 8, "<u4": 4, "<i4": 4, "<i8": 5, "u1": 1}[dtype]
    count = len(lengths)
    layout = f"<9sQBQQ{count}i{count}q{len(docs) + 1}q"
    fields = b"MMIDIDX\0\0", 1, code, count, len(docs) + 1, *lengths, *offsets, 0, *ends(pieces)
    path.with_suffix(".idx").write_bytes(struct.pack(layout, *fields))
    return path


def write_datatrove(path, docs, dtype="<u2"):
    written = write_raw(path, docs, dtype)
    path = written.rename(written.with_suffix(".ds"))
    np.array(ends(docs), "<u8").tofile(f"{path}.index")
    metadata = f"gpt2|{np.dtype(dtype).itemsize}\n{len(flat(docs))}\n1.2 kT"
    path.with_name(path.name + ".metadata").write_text(metadata)
    return path


def write_dolma(path, docs, dtype="<u2"):
    written = write_raw(path, docs, dtype)
    path = written.rename(written.with_suffix(".npy"))
    rows = (
        f'{end - len(doc)},{end},"id, with\na newline",s3://bucket/é.gz,{line}\r\n'
        for line, (doc, end) in enumerate(zip(docs, ends(docs), strict=True))
    )
    path.with_suffix(".csv.gz").write_bytes(gzip.compress("".join(rows).encode(), mtime=0))
    return path


def write_npy(path, docs, dtype="<u2"):
    path = path.with_name(path.name + ".npy")
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, np.array(flat(docs), dtype))
    return path


def write_litdata(folder, chunks, dtype="<u2", **config):
    """`chunks` maps a file's name to its documents, in the order of the index."""
    folder.mkdir(parents=True, exist_ok=True)
    entries, width = [], np.dtype(dtype).itemsize
    for name, docs in chunks.items():
        offsets = 4 * (len(docs) + 2) + width * np.array([0, *ends(docs)])
        data = np.array([len(docs), *offsets], "<u4").tobytes()
        (folder / name).write_bytes(data := data + np.array(flat(docs), dtype).tobytes())
        sizes = {"chunk_bytes": len(data), "chunk_size": len(docs), "dim": len(flat(docs))}
        entries.append({"filename": name, **sizes})
    kind = {"<u2": "no_header_numpy:5", "<i4": "no_header_tensor:16", "<i8": "no_header_tensor:18"}
    config = {"data_format": [kind[dtype]], "item_loader": "TokensLoader"} | config
    (folder / "index.json").write_text(json.dumps({"chunks": entries, "config": config}))
    return folder


def cut_into_parts(path, cuts, first=0, total=None):
    """Replace a `.bin` by numbered parts, cut at these bytes."""
    data = path.read_bytes()
    path.unlink()
    total, parts = len(cuts) if total is None else total, []
    for number, (start, stop) in enumerate(itertools.pairwise([0, *cuts, len(data)]), first):
        parts.append(path.with_name(f"{path.stem}-{number:05}-of-{total:05}.bin"))
        parts[-1].write_bytes(data[start:stop])
    return parts


WRITERS = {
    "raw": write_raw,
    "llmc": write_llmc,
    "megatron": write_megatron,
    "datatrove": write_datatrove,
    "dolma": write_dolma,
    "npy": write_npy,
}
INDEXED = ("megatron", "datatrove", "dolma")


def all_documents(tokens):
    return [tokens.document(number).tolist() for number in range(tokens.num_documents)]


def mutations(data, count, seed, reach=None):
    """Copies of `data` that are cut, extended, or changed within its first `reach` bytes."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        copy, kind = bytearray(data), random.integers(6)
        at = int(random.integers(min(reach or len(data), len(data))))
        if kind == 0:
            del copy[random.integers(len(data)) :]
        elif kind == 1:
            copy += random.bytes(random.integers(1, 17))
        elif kind == 2:
            copy[at : at + 8] = b"\xff" * len(copy[at : at + 8])
        elif kind == 3:
            copy[at] = random.integers(256)
        else:
            copy[at] ^= 1 << random.integers(8)
        yield bytes(copy)
