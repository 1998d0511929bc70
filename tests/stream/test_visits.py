"""The order run backwards is held to `locate`, walked over a whole run."""

import json
import random
import re

import numpy as np
import pytest

import tokenmill
from tests.support import builds
from tests.support.loading import small_tokenizer, two_sources  # noqa: F401
from tests.support.streams import EOS, counting, documents, loaded, saved_at, write_counting
from tokenmill import TokenStream, UsageError
from tokenmill.order import Shuffle
from tokenmill.order.permutation import permute, subkeys, unpermute
from tokenmill.stream import source
from tokenmill.stream.packing import documents as pack_documents
from tokenmill.stream.packing import grouped
from tokenmill.stream.saved_run import open_saved_run
from tokenmill.stream.visits import Visit, visits
from tokenmill.tokenizer import decode, load_tokenizer
from tokenmill.tokens.compose import as_samples, repeat

KINDS = ["concat", "offsets", "documents", "best-fit", "windows", "even windows", "rows"]


def walked(stream, steps):
    return [
        (step, row, place) for step in range(steps) for row, place in enumerate(stream.locate(step))
    ]


def holding(places, name, start, stop):
    found = []
    for step, row, place in places:
        held = sum(max(min(s.stop, stop) - max(s.start, start), 0) for s in place.spans)
        if held and place.source == name:
            found.append(Visit(step, row, held == stop - start))
    return found


@pytest.mark.parametrize("n", [1, 2, 7, 64, 65, 1000, 10**12 + 3])
def test_unpermute_undoes_permute(n):
    values = np.random.default_rng(0).integers(0, n, 500)
    for key in (5, subkeys(5, np.arange(500))):
        assert (unpermute(permute(values, n, key), n, key) == values).all()


@pytest.mark.parametrize("mode", [True, False, "blocks"])
@pytest.mark.parametrize("parts", [1, 4])
@pytest.mark.parametrize("n", [1, 16, 17, 1003])
def test_ordinals_undoes_rows(mode, parts, n):
    order, ordinals = Shuffle(n, mode, 3, 16, 3, parts), np.arange(3 * n * parts)
    assert (order.ordinals(order.rows(ordinals), ordinals // (n * parts)) == ordinals).all()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", KINDS)
def test_visits_are_those_of_a_walk(tmp_path, monkeypatch, kind, seed):
    rng = random.Random(f"{kind} {seed}")
    monkeypatch.setattr(source, "_BLOCK_TOKENS", 64)
    monkeypatch.setattr(pack_documents, "_MAX_GROUP", 16)
    monkeypatch.setattr(grouped, "_SAVED_FROM", rng.choice([1, 1 << 18]))

    def made(number):
        first, count = number * 10**6, rng.randrange(20, 60)
        if kind == "even windows":
            return counting(count * 37, first, row_length=37, lengths=[37] * count, eos_id=EOS)
        if kind == "rows":
            return as_samples(counting(count * 33, first), 33)
        return documents([rng.choice([0, 1, 3, 8, 9, 17, 40, 70]) for _ in range(count)], first)

    def options(names):
        return {
            "weights": {0: dict.fromkeys(names, 1), 9: {n: rng.randrange(1, 9) for n in names}},
            "batch_size": {0: 4, 7: 6},
            "max_passes": {names[0]: rng.choice([0.5, 2])},
            **shared,
        }

    data = {name: made(number) for number, name in enumerate("abc")}
    shared = {
        "packing": {"offsets": None, "even windows": "windows"}.get(kind, kind),
        "shuffle": "offsets" if kind == "offsets" else [True, "blocks", False][seed % 3],
        "context_size": rng.choice([8, {0: 4, 11: 8, 30: 16}]),
        "spread_sources": rng.random() < 0.5,
        "seed": seed,
        "cache_dir": tmp_path,
    }
    first = TokenStream({name: data[name] for name in "ab"}, **options("ab"))
    first.skip(3, at=5)
    stream = loaded(saved_at(first, 20), data, remix=True, **options("cab"))
    stream.skip(2, at=40)
    monkeypatch.setenv("TOKENMILL_CACHE_DIR", str(tmp_path))
    order, places, total = open_saved_run(data, saved_at(stream, 90)).order, walked(stream, 90), 0
    for _ in range(25):
        name = rng.choice("abc")
        start = rng.randrange(len(data[name]))
        stop = min(start + rng.choice([1, 2, 5, 30]), len(data[name]))
        steps = rng.choice([6, 41, 90, 90])
        expected = [one for one in holding(places, name, start, stop) if one.step < steps]
        assert visits(order, name, start, stop, steps) == expected
        total += len(expected)
    assert total > 10


def test_a_trillion_tokens_need_no_walk(tmp_path):
    data = repeat(tokenmill.open_tokens(write_counting(tmp_path / "a.bin", 10**8)), 10**4)
    stream = TokenStream(data, 4096, 512)
    order = open_saved_run(data, stream.state_dict()).order
    found = visits(order, "default", 10**11 + 5, 10**11 + 25, 10**12 // (4096 * 512) * 3)
    assert len(found) == 3
    for step, row, _ in (vars(visit).values() for visit in found):
        (span,) = stream.locate(step)[row].spans
        assert span.start <= 10**11 + 5 < span.stop


def test_an_endless_list_is_refused():
    data = counting(100)
    order = open_saved_run(data, TokenStream(data, 8, 4).state_dict()).order
    with pytest.raises(UsageError, match="too many to list"):
        visits(order, "default", 3, 5, 10**12)


def test_find_gives_each_hit_its_steps(two_sources):  # noqa: F811
    stream = TokenStream(two_sources, 256, 16, packing={"web": "best-fit"}, epochs=1.5)
    places, state = walked(stream, len(stream)), saved_at(stream, 20)
    for steps, last in [(None, 20), ("1M", len(stream))]:
        hits = tokenmill.find(two_sources, "grain wheel mill", state, steps)
        assert {hit.source for hit in hits} == {"code", "web"}
        for hit in hits:
            expected = holding(places, hit.source, hit.offset, hit.stop)
            assert hit.steps == [one for one in expected if one.step < last]
        assert any(hit.steps for hit in hits)


@pytest.fixture(scope="module")
def views_of_pieces(tmp_path_factory):
    """Views that cut, join and repeat documents, all of which have numbered lines of their own."""
    folder, rng = tmp_path_factory.mktemp("pieces"), random.Random(0)
    shared = [f"A needle in footer {n}, which {'very ' * 9}many pages repeat.\n" for n in range(3)]
    rows = []
    for n in range(40):
        lines = [f"needle {rng.random():.12f} {n}\n" for _ in range(rng.randrange(4, 7))]
        lines.insert(rng.randrange(1, 4), rng.choice(shared))
        rows.append(json.dumps({"text": "".join(lines), "n": n}))
    (folder / "a.jsonl").write_text("\n".join(rows))
    tokenizer = builds.train(folder / "tok")
    data = tokenmill.build(folder / "a.jsonl", folder / "data", tokenizer, keep="n", val_ratio=0)
    cut = tokenmill.dedup(data, folder / "cut", passages=True, workers=1)
    joined = tokenmill.select(data, folder / "joined", concat_by="n % 9", order_by="-n")
    repeated = tokenmill.select(data, folder / "repeated", repeat="n % 3 * 1.25")
    both = tokenmill.select(cut, folder / "both", concat_by="n % 9")
    everything = tokenmill.select(both, folder / "everything", repeat="2")
    assert len(tokenmill.open_tokens(cut)) < len(tokenmill.open_tokens(data)) - 1000
    return tokenizer, {"cut": cut, "joined": joined, "repeated": repeated, "all": everything}


@pytest.mark.parametrize("packing", ["concat", "documents", "best-fit", "windows"])
@pytest.mark.parametrize("kind", ["cut", "joined", "repeated", "all"])
def test_find_agrees_with_locate_on_pieces_joins_and_repeats(views_of_pieces, kind, packing):
    tokenizer, view = views_of_pieces[0], views_of_pieces[1][kind]
    rng, spec = random.Random(f"{kind} {packing}"), load_tokenizer(tokenizer)
    options = {"packing": packing, "shuffle": rng.random() < 0.7, "seed": rng.randrange(99)}
    stream = TokenStream(view, rng.choice([16, 64]), 8, epochs=1.5, **options)
    places, tokens = walked(stream, len(stream)), tokenmill.open_tokens(view)
    texts = [decode(spec, tokens.document(n)) for n in range(tokens.num_documents)]
    # The second runs over the end of a line, and so over the place of any cut.
    for text in ("needle", f"{rng.randrange(1, 3) + 3 * rng.randrange(13)}\nneedle"):
        hits = tokenmill.find(view, text, saved_at(stream, len(stream)))
        wanted = [n for n, own in enumerate(texts) for _ in re.findall(rf"\b{text}\b", own)]
        assert [hit.document for hit in hits] == wanted and wanted
        for hit in hits:
            assert hit.steps == holding(places, hit.source, hit.offset, hit.stop)
            assert text == "needle" or hit.columns["n"] == int(text.split()[0])


def test_find_refuses_to_answer_for_a_run_whose_data_is_not_all_there(views_of_pieces):
    views = views_of_pieces[1]
    state = saved_at(TokenStream({"a": views["cut"], "b": views["repeated"]}, 16, 4), 9)
    with pytest.raises(UsageError, match=r"also read b.*--source"):
        tokenmill.find(views["cut"], "needle", state)
    assert tokenmill.find(views["cut"], "needle", state, source="a", limit=1)
