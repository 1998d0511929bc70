import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokenmill
from tests.support import token_files, views
from tests.support.kills import kill_when, published
from tests.support.views import removed
from tokenmill import DataError, UsageError
from tokenmill.curate import comparing, key_ranges, minhash
from tokenmill.tokens import cutting

EOS = token_files.EOS


def jaccard(a, b):
    a, b = ({tuple(x[at : at + 8]) for at in range(len(x) - 7)} for x in (a[:-1], b[:-1]))
    return len(a & b) / len(a | b) if a and b else 0


def fresh(rng, size):
    return [*(rng.randrange(EOS) for _ in range(size)), EOS]


def edited(rng, ids, edits):
    ids = list(ids)
    for at in rng.sample(range(len(ids) - 1), edits):
        ids[at] = rng.randrange(EOS)
    return ids


def stored(folder, **sources):
    """A dataset of these documents by source. Those of `validation` are that split of `a`."""
    for name, documents in sources.items():
        path = (
            folder / "in" / ("a/val.parquet" if name == "validation" else f"{name}/train.parquet")
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"tokens": documents}), path)
    given = {name: folder / "in" / name for name in sources if name != "validation"}
    return tokenmill.build(None, folder / "data", source=given, shard_tokens=20_000).path


def dedup(data, out, **flags):
    return tokenmill.dedup(data, out, eos_id=EOS, **flags)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Families of documents at every distance from each other, in two sources and validation."""
    rng, documents = random.Random(0), []
    for _ in range(120):
        family = [fresh(rng, rng.choice([5, 40, 300, 900]))]
        for _ in range(rng.randrange(4)):
            family.append(edited(rng, rng.choice(family), rng.randrange(1 + len(family[0]) // 40)))
        documents += family
    rng.shuffle(documents)
    held = documents[:30]
    trained = [each for each in documents if each not in held]  # a build drops exact copies itself
    sources = {"a": trained[:140], "b": trained[140:], "validation": held}
    return stored(tmp_path_factory.mktemp("planted"), **sources), sources


@pytest.mark.parametrize("threshold", [None, 0.5, 0.95])
def test_against_brute_force_nothing_goes_wrongly_and_little_is_missed(
    planted, tmp_path, threshold
):
    (data, sources), least = planted, threshold or 0.8
    view = dedup(data, tmp_path / "view", threshold=threshold)
    gone = {(row["source"], row["document"]): row for row in removed(view)}
    assert {row["reason"] for row in gone.values()} == {"duplicate", "near duplicate"}
    for (source, number), row in gone.items():
        home = row["twin_source"] if row["twin_split"] == "train" else "validation"
        own, twin = sources[source][number], sources[home][row["twin_document"]]
        assert (home, row["twin_document"]) not in gone
        assert home == "validation" or (home, row["twin_document"]) < (source, number)
        assert row["similarity"] == (1 if own == twin else jaccard(own, twin)) >= least
        assert (row["reason"] == "duplicate") == (own == twin)
    staying = views.ids(view)
    assert staying == [d for s in "ab" for n, d in enumerate(sources[s]) if (s, n) not in gone]
    assert views.ids(view, "validation") == sources["validation"]
    for number, own in enumerate(staying):
        others = (o for o in sources["validation"] + staying[:number] if len(o) == len(own))
        assert all(
            o != own and jaccard(own, o) < least + 0.05 for o in others if set(o[:9]) & set(own[:9])
        )


def test_exact_removes_only_equal_documents(planted, tmp_path):
    data, sources = planted
    seen = set(map(tuple, sources["validation"]))
    wanted = [
        d for d in sources["a"] + sources["b"] if not (tuple(d) in seen or seen.add(tuple(d)))
    ]
    assert views.ids(dedup(data, tmp_path / "view", exact=True)) == wanted


def test_likeness_is_no_chain(tmp_path):
    whole = fresh(random.Random(0), 1400)
    first, middle, last = ([*whole[at : at + 1000], EOS] for at in (0, 90, 180))
    assert jaccard(first, middle) > 0.8 > jaccard(first, last) and jaccard(middle, last) > 0.8
    view = dedup(stored(tmp_path, a=[first, middle, last, middle]), tmp_path / "view")
    assert views.ids(view) == [first, last]
    assert [(r["document"], r["twin_document"], r["reason"]) for r in removed(view)] == [
        (1, 0, "near duplicate"),
        (3, 0, "near duplicate"),
    ]


def test_a_preferred_source_keeps_its_copy_and_a_view_names_twins_as_its_base(tmp_path):
    rng = random.Random(0)
    one, two, three = (fresh(rng, 200) for _ in range(3))
    data = stored(tmp_path, a=[one, two, three], b=[three, edited(rng, two, 1), [EOS], [EOS]])
    view = dedup(data, tmp_path / "view", prefer="b")
    assert view.documents == {"a": 1, "b": 4}
    grouped = tokenmill.select(data, tmp_path / "g", where="document > 0", group_by="'all'")
    (row,) = removed(dedup(grouped, tmp_path / "again"))[2:]
    assert [row[key] for key in ("source", "document", "twin_source", "twin_document")] == [
        "b",
        1,
        "a",
        1,
    ]
    with pytest.raises(UsageError, match="no source 'c'"):
        dedup(data, tmp_path / "view", prefer="c")


def test_masked_ids_go_only_with_an_equal_prompt_and_like_targets(tmp_path):
    rng = random.Random(0)
    system, one, other, answer = (fresh(rng, size)[:-1] for size in (900, 9, 9, 300))
    pairs = [(one, answer), (other, answer), (one, fresh(rng, 300)), (one, edited(rng, answer, 1))]
    ids = [system + prompt + targets for prompt, targets in pairs]
    labels = [[-100] * 909 + targets for _, targets in pairs]
    pq.write_table(pa.table({"input_ids": ids, "labels": labels}), tmp_path / "a.parquet")
    data = tokenmill.build(tmp_path / "a.parquet", tmp_path / "data", val_ratio=0)
    view = dedup(data, tmp_path / "view")
    assert [(row["document"], row["twin_document"]) for row in removed(view)] == [(3, 0)]
    assert "compared by their ids" in str(view)


def test_pages_of_one_template_meet_the_cap_and_their_real_twins_still_go(tmp_path, monkeypatch):
    rng = random.Random(0)
    template = fresh(rng, 400)[:-1]
    pages = [template + fresh(rng, 60) for _ in range(400)]
    compared, real = [], comparing.similarity
    monkeypatch.setattr(comparing, "similarity", lambda *pair: compared.append(1) or real(*pair))
    monkeypatch.setattr(comparing, "LOT_DOCUMENTS", 50)
    view = dedup(stored(tmp_path, a=[*pages, edited(rng, pages[-1], 1)]), tmp_path / "view")
    assert views.ids(view) == pages and sum(compared) <= 32 * 401
    assert view.report["capped"] > 200 and "met the cap of 32" in str(view)


def test_files_with_no_index_are_cut_after_each_eos(tmp_path):
    docs = token_files.documents(50)
    path = token_files.write_raw(tmp_path / "a.bin", docs + docs[10:20])
    assert views.ids(dedup(path, tmp_path / "view", dtype="uint16")) == list(map(list, docs))
    with pytest.raises(DataError, match="--eos-id"):
        tokenmill.dedup(path, tmp_path / "wrong", dtype="uint16", eos_id=65_000)


def test_any_units_workers_and_parts_give_the_same_view(planted, tmp_path, monkeypatch):
    data, folder = planted[0], tmp_path / "view"
    whole = published(dedup(data, folder).path)
    monkeypatch.setattr(cutting, "UNIT_TOKENS", 7000)
    monkeypatch.setattr(key_ranges, "RANGE_ENTRIES", 1000)
    monkeypatch.setattr(comparing, "LOT_DOCUMENTS", 9)
    assert published(dedup(data, folder, workers=2).path) == whole
    for part in range(3):
        assert "hashed. When every part" in str(dedup(data, folder, part=f"{part}/3"))
    assert "grouped. When every part" in str(dedup(data, folder, part="0/2"))
    assert len(list(folder.glob(".tokenmill/buckets-*/*"))) == 4
    damaged = max(folder.glob(".tokenmill/hashes-*/*"))
    damaged.write_bytes(damaged.read_bytes()[::-1])
    with pytest.raises(DataError, match="was damaged, and is removed"):
        dedup(data, folder)
    written, real = [], minhash.hash_unit
    monkeypatch.setattr(minhash, "hash_unit", lambda *a: written.append(a) or real(*a))
    assert published(dedup(data, folder).path) == whole and len(written) == 1
    assert not (folder / ".tokenmill").exists()


def test_a_killed_run_resumes_to_the_same_view(tmp_path, cli):
    ids = np.random.default_rng(0).integers(0, EOS, (2000, 10_000), np.uint16)
    ids[1::100, :9900] = ids[::100, :9900]
    np.save(tmp_path / "a.npy", ids)
    command, out = ["dedup", tmp_path / "a.npy", "--out"], tmp_path / "killed"
    assert kill_when(
        [*command, out, "--workers", 2], lambda: any(out.glob(".tokenmill/hashes-*/[!.]*"))
    )
    with pytest.raises(tokenmill.TokenmillError):
        tokenmill.open_tokens(out)
    assert "20 (near duplicate)" in cli(*command, out).stdout
    assert published(out) == published(tokenmill.dedup(tmp_path / "a.npy", tmp_path / "whole").path)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"exact": True, "threshold": 0.9}, "no use for --threshold"),
        ({"threshold": 80}, "from 0.3 to 1"),
        ({"ray": "auto", "part": "0/2"}, "Choose one"),
        ({"part": "2/2"}, "Write I/N"),
    ],
)
def test_flags_that_make_no_sense_are_refused(planted, tmp_path, flags, words):
    with pytest.raises(UsageError, match=words):
        dedup(planted[0], tmp_path / "view", **flags)
