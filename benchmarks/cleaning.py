"""`dedup`, on the corpus with planted cases.

`python -m benchmarks.cleaning [PART]...`. `exactness` holds `dedup` to Python's sets. `speed` races
it against datatrove and dupekit, which get a file for each core. `scale` runs it on random
documents, copies and templated pages, `short` on short documents and long ones, and `memory` on one
of 100 MB. `against` compares `dedup --against` with a `dedup` of both.

`TOKENMILL_BENCH_SHARE=0.05` runs the parts on that share of their data, to try them out.
"""

import json
import os
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import combinations, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import tokenmill
from benchmarks.build import PEERS, build_command, datatrove_python, remove, saved_gpt2
from benchmarks.corpus import ensure
from benchmarks.harness import (
    TOKENMILL,
    Runs,
    at_least,
    at_most,
    compare,
    peer_python,
    run,
    run_parts,
    warm,
)
from tokenmill.counts import cores
from tokenmill.curate.folding import words
from tokenmill.tokenizer import decode, load_tokenizer

SHARE = float(os.environ.get("TOKENMILL_BENCH_SHARE", 1))


def corpus_texts() -> list[str]:
    with ensure("corpus.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line)["text"] for line in islice(lines, 0, None, round(1 / SHARE))]


def written_and_built(work: Path, texts: list[str]) -> Path:
    """As JSONL in `work / "text"`, a file for each core, and as shards, whose folder this gives."""
    (work / "text").mkdir()
    size = -(-len(texts) // cores())
    for number, first in enumerate(range(0, len(texts), size)):
        rows = (json.dumps({"text": text}) + "\n" for text in texts[first : first + size])
        (work / "text" / f"{number:03d}.jsonl").write_text("".join(rows))
    run(build_command(work / "text", saved_gpt2(), work / "data"))
    return work / "data"


def _edited(text: str, rng: random.Random) -> str:
    words = text.split(" ")
    for _ in range(round(len(words) * rng.choice([0, 0.002, 0.005, 0.01, 0.015, 0.02, 0.04]))):
        words[rng.randrange(len(words))] = f"edit{rng.randrange(999)}"
    return " ".join(words)


def with_twins(texts: list[str], count: int, rng: random.Random) -> list[str]:
    return texts + [_edited(text, rng) for text in rng.sample(texts, count)]


def _shingles(text: str) -> set[str]:
    """Follow the manual's definition, less its closer look at repetitive documents."""
    plain, with_signs = words(text), words(text, signs=True)
    letters = len("".join(plain))
    own = with_signs if len(plain) <= 12 or len("".join(with_signs)) > 2 * letters else plain
    return {" ".join(own[at : at + 5]) for at in range(max(len(own) - 4, min(len(own), 1)))}


def exactness(work: Path) -> None:
    """Every pair of a sample, with long books that share chapters, and code that shares headers."""
    rng, corpus = random.Random(0), corpus_texts()
    texts = with_twins(rng.sample([text for text in corpus if len(text) < 20_000], 2500), 1500, rng)
    chapters = [text for text in corpus if 30_000 < len(text) < 60_000][:60]
    texts += ["\n".join(chapters[first : first + 8]) for first in range(0, 52, 2)]
    tokens, gpt2 = (
        tokenmill.open_tokens(written_and_built(work, texts)),
        load_tokenizer(work / "data"),
    )
    tokenmill.dedup(work / "data", work / "view")
    sets = [_shingles(decode(gpt2, tokens.document(n)[:-1])) for n in range(len(texts))]
    holders = defaultdict(list)
    for number, own in enumerate(sets):
        for shingle in own:
            holders[shingle].append(number)
    shared: Counter[tuple[int, int]] = Counter()
    for numbers, count in Counter(map(tuple, holders.values())).items():
        shared.update(dict.fromkeys(combinations(numbers, 2), count))
    alike = {(a, b): n / (len(sets[a]) + len(sets[b]) - n) for (a, b), n in shared.items()}
    rows = pq.read_table(work / "view" / "removed.parquet").to_pylist()
    gone = {row["document"]: row["twin_document"] for row in rows if sets[row["document"]]}
    pairs = [pair for pair, similarity in alike.items() if similarity >= 0.85]
    missed = sum(a not in gone and b not in gone for a, b in pairs)
    at_most(
        f"of {len(pairs):,} pairs at 0.85 or more, both stay", 100 * missed / len(pairs), 1, "%"
    )
    wrong = sum(twin in gone or alike.get((twin, one), 0) < 0.8 for one, twin in gone.items())
    at_most(f"of {len(gone):,} removals, those below 0.8 or with a twin that went", wrong, 0, "")
    at_most("books removed", sum(one >= 4000 for one in gone), 0, "")


def speed(work: Path) -> None:
    data = written_and_built(work, with_twins(corpus_texts(), int(3000 * SHARE), random.Random(0)))
    dupekit = peer_python("dupekit", ["marin-dupekit==0.1.1", "pyarrow"])
    commands = {
        "dedup": [*TOKENMILL, "dedup", data, "--out", work / "dedup"],
        "exact": [*TOKENMILL, "dedup", data, "--out", work / "exact", "--exact"],
        "build": build_command(work / "text", saved_gpt2(), work / "build"),
        "dupekit": [dupekit, PEERS / "with_dupekit.py", work / "text"],
        "datatrove": [
            datatrove_python(),
            PEERS / "with_datatrove_minhash.py",
            work / "text",
            work / "datatrove",
        ],
    }
    repeats = dict.fromkeys(commands, 3) | {"datatrove": 1}
    runs = compare(commands, repeats, lambda name: (remove(work / name), warm(work)))
    seconds = {name: each.median for name, each in runs.items()}
    for peer, target in (("datatrove", 40), ("dupekit", 1.5)):
        at_least(f"dedup against {peer}", seconds[peer] / seconds["dedup"], target)
        ratio = seconds[peer] / (seconds["build"] + seconds["dedup"])
        at_least(f"build and dedup against {peer}", ratio, target)
    at_least("exact dedup against build", seconds["build"] / seconds["exact"], 1)


def _built(out: Path, blocks: Iterable[np.ndarray]) -> Path:
    """From 2-D arrays with a document to a row."""
    schema = pa.schema({"tokens": pa.list_(pa.uint16())})
    with pq.ParquetWriter(file := out.with_suffix(".parquet"), schema) as writer:
        for rows in blocks:
            ends = np.arange(len(rows) + 1, dtype=np.int32) * rows.shape[1]
            writer.write_table(
                pa.table([pa.ListArray.from_arrays(ends, rows.ravel())], schema=schema)
            )
    tokenmill.build(file, out, dtype="uint16", val_ratio=0)
    file.unlink()
    return out


def scale(work: Path) -> None:
    rng = np.random.default_rng(0)
    page = rng.integers(1, 50_000, 128, np.uint16)

    def block(kind: str) -> np.ndarray:
        rows = rng.integers(1, 50_000, (10_000, 128), np.uint16)
        if kind == "copies":
            rows[:] = page
        elif kind == "templated":  # any two are 0.78 alike
            rows[:, :113] = page[:113]
        else:  # a twentieth are copies, and a twentieth near ones
            rows[:1000, :-4] = rows[1000:2000, :-4]
            rows[:500] = rows[1000:1500]
        return rows

    for kind, count in (("random", 1_000_000), ("copies", 100_000), ("templated", 10_000)):
        commands = {}
        for size in (count, 10 * count):
            data = _built(work / f"{kind}{size}", (block(kind) for _ in range(size // 10_000)))
            commands[f"{size:,} {kind}"] = [*TOKENMILL, "dedup", data, "--out", work / "view"]
        small, large = compare(commands, 1, lambda _: (remove(work / "view"), warm(work))).values()
        at_most(f"ten times the {kind} documents", large.median / small.median, 12, "x")
        at_most("its memory", large.peak_mb, 2000)


def _shuffled_words(out: Path, megabytes: float, length: int, seed: int) -> Path:
    """Build documents of `length` words drawn from the corpus. One in a hundred is a near copy."""
    rng = np.random.default_rng(seed)
    with ensure("corpus.jsonl").open(encoding="utf-8") as lines:
        sample = " ".join(json.loads(line)["text"] for line in islice(lines, 0, 4000, 10))
    known = pa.array(re.findall(r"\b[A-Za-z]+\b[,.]?", sample))
    count = int(2e6) // length + 1
    ends, size = np.arange(count + 1, dtype=np.int32) * length, 0
    with pq.ParquetWriter(file := out.with_suffix(".parquet"), pa.schema({"text": "string"})) as to:
        while size < megabytes * SHARE * 1e6:
            picks = rng.integers(0, len(known), (count, length))
            picks[1::100, :-1] = picks[:-1:100, :-1]
            texts = pc.binary_join(pa.ListArray.from_arrays(ends, known.take(picks.ravel())), " ")
            to.write_table(pa.table({"text": texts}))
            size += pc.sum(pc.binary_length(texts)).as_py()
    run(build_command(file, saved_gpt2(), out))
    file.unlink()
    return out


def _timed(work: Path, **arguments: list[str | Path]) -> dict[str, Runs]:
    """Run `dedup` with each list of arguments, after one run that compiles and keeps hashes."""
    commands = {
        n: [*TOKENMILL, "dedup", *a, "--out", work / "views" / n] for n, a in arguments.items()
    }
    run(next(iter(commands.values())))
    return compare(commands, 3, lambda name: (remove(work / "views" / name), warm(work)))


def short(work: Path) -> None:
    lengths = {"long": 2000, "short": 15}
    data = {name: [_shuffled_words(work / name, 250, n, 0)] for name, n in lengths.items()}
    runs = _timed(work, **data)
    at_most("15 words against 2,000, a byte", runs["short"].median / runs["long"].median, 4, "x")


def memory(work: Path) -> None:
    size, text = int(100e6 * SHARE), "\n".join(corpus_texts())
    text = text.encode()[:size].decode(errors="ignore")
    data = written_and_built(work, [text, text.replace("\n", "\r\n"), "Another document."])
    runs = run([*TOKENMILL, "dedup", data, "--out", work / "view"])
    assert "1 (near duplicate)" in runs.stdout[0]
    at_most("dedup of a 100 MB document and its copy", runs.peak_mb, 1000 + 4 * size / 1e6)


def against(work: Path) -> None:
    """The new data begins as the old does, so about 3% of it is in the old."""
    os.environ["TOKENMILL_CACHE_DIR"] = str(work / "cache")
    raw = _shuffled_words(work / "raw", 3000, 700, 0)
    parts = [
        _shuffled_words(work / "seen", 10, 700, 0),
        _shuffled_words(work / "fresh", 290, 700, 1),
    ]
    old = tokenmill.build(tokenmill.dedup(raw, work / "unique"), work / "old").path
    remove(raw)
    new = tokenmill.build(parts, work / "new").path
    both = tokenmill.build(None, work / "both", source={"a": old, "b": new}).path
    runs = _timed(work, against=[new, "--against", old], both=[both])
    at_least("a second --against, against both", runs["both"].median / runs["against"].median, 5)
    gone = [pq.read_table(work / "views" / name / "removed.parquet").to_pylist() for name in runs]
    one, other = ({row["document"] for row in rows if row["source"] != "a"} for rows in gone)
    at_most(f"of {len(other):,} removals, those that differ", len(one ^ other), 0, "")


if __name__ == "__main__":
    run_parts(exactness, speed, scale, short, memory, against)
