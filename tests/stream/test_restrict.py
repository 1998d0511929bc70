"""Taking documents out of a run, and moving a state between a view and its copy."""

import functools
import itertools
import json
import os
import random

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import tokenmill
from tests.support import builds, chats
from tests.support.published import REPO
from tests.support.streams import loaded, plain, saved_at
from tokenmill import TokenStream, UsageError
from tokenmill.stream import restrict
from tokenmill.stream.token_ranges import TokenRanges

EOS = 0


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """Two sources of ids. Every id but the EOS is there once, so it names its document."""
    folder, rng, first = tmp_path_factory.mktemp("restrict"), random.Random(0), 1
    for name in "ab":
        with open(folder / f"{name}.jsonl", "w") as file:
            for _ in range(80):
                ids = range(first, first := first + rng.randint(1, 30))
                print(json.dumps({"text": " ".join(f"w{n}" for n in ids), "n": ids[0]}), file=file)
    words = Tokenizer(
        models.WordLevel({f"w{n}": n for n in range(1, first)} | {"</s>": EOS}, "</s>")
    )
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    words.add_special_tokens(["</s>"])
    words.save(str(folder / "words.json"))
    sources = {name: folder / f"{name}.jsonl" for name in "ab"}
    options = {"source": sources, "eos": "</s>", "keep": ["n"], "val_ratio": 0}
    tokenmill.build([], folder / "base", folder / "words.json", **options)
    return folder / "base"


@pytest.fixture(scope="module")
def views(base):
    """Runs, as (data, views of it). The second reads a view with regrouped and repeated pieces."""

    def select(data, name, **flags):
        return tokenmill.select(data, base.parent / name, **flags)

    mixed = select(base, "mixed", group_by="'g' || n % 2", order_by="hash(n)", repeat=1.5)
    joined = select(base, "joined", concat_by="n % 40")
    return [
        (data, [select(data, f"{number}-{k}", where=f"hash(n + {k}) % {k} > 0") for k in (2, 3, 9)])
        for number, data in enumerate((base, mixed))
    ] + [(joined, [select(base, "apart", where="n % 3 > 0"), mixed])]


def ids_of(data):
    return set(tokenmill.open_tokens(data)[:].tolist()) - {EOS}


def random_options(rng):
    packing = rng.choice(["concat", "windows", "documents", "best-fit"])
    shuffles = [True, False, "blocks", *(["offsets"] if packing == "concat" else [])]
    return {
        "context_size": rng.choice([8, 16, {0: 4, rng.randint(1, 20): 16}]),
        "batch_size": rng.choice([4, {0: 2, rng.randint(1, 20): 6}]),
        "packing": packing,
        "shuffle": rng.choice(shuffles),
        "boundaries": rng.random() < 0.5,
        "seed": rng.randrange(99),
    }


@pytest.mark.parametrize("seed", range(40))
def test_no_removed_token_appears_and_every_other_stays_where_it_was(views, seed):
    rng = random.Random(seed)
    (data, narrower), options = rng.choice(views), random_options(rng)
    asked = {rng.randrange(30): view for view in rng.sample(narrower, rng.randint(1, 2))}
    lacking = {step: ids_of(data) - ids_of(view) for step, view in asked.items()}
    whole, stream = (TokenStream(data, **options) for _ in range(2))
    skip = rng.randint(0, 3), rng.randrange(30)
    whole.skip(*skip)
    stream.skip(*skip)
    ranks = [stream]
    for step in range(30):
        if step in asked or rng.random() < 0.1:
            # The script learns of each view only when it is due, or from the start.
            known = {at: view for at, view in asked.items() if at <= step or seed % 2}
            state, size = json.loads(json.dumps(ranks[0].state_dict())), rng.choice([1, 2])
            ranks = [
                loaded(state, data, rank=rank, world_size=size, restrict=known, **options)
                for rank in range(size)
            ]
        gone = [token for at, tokens in lacking.items() if at <= step for token in tokens]
        batches, expected = [next(rank) for rank in ranks], whole[step]
        inputs, targets = (np.vstack([b[key] for b in batches]) for key in ("input_ids", "targets"))
        was_input = np.isin(expected["input_ids"], gone)
        assert (inputs == np.where(was_input, EOS, expected["input_ids"])).all()
        # An EOS does not say which document it ends, so those are checked against `locate`.
        hidden = np.isin(expected["targets"], gone)
        free = expected["targets"] == EOS
        if options["boundaries"]:
            documents = np.vstack([batch["document_ids"] for batch in batches])
            positions = np.vstack([batch["position_ids"] for batch in batches])
            hidden |= documents == -1
            assert (documents[was_input] == -1).all()
            assert (documents == expected["document_ids"])[~was_input & (inputs != EOS)].all()
            goes_on = positions[:, 1:] > 0
            assert (np.diff(positions)[goes_on] == 1).all()
            assert (np.diff(documents)[goes_on] == 0).all()
        assert (targets == np.where(hidden, -100, expected["targets"]))[~free].all()

        places = [place for rank in ranks for place in rank.locate(step)]
        for place, row, before in zip(places, targets, expected["targets"], strict=True):
            tokens, shift = (
                place_tokens(os.fspath(data), place.source),
                options["packing"] != "windows",
            )
            for span in place.spans:
                assert not np.isin(tokens[span.start : span.stop], gone).any()
                inner = slice(span.place + 1 - shift, span.place + span.stop - span.start - shift)
                assert (row[inner] == before[inner]).all()
            for span in place.removed:
                assert np.isin(tokens[span.start : span.stop], [EOS, *gone]).all()
                end = span.place + span.stop - span.start - shift
                assert (row[max(span.place - shift, 0) : end] == -100).all()


@functools.cache
def place_tokens(data, source):
    return tokenmill.open_tokens(data, source=source)[:]


def test_ranges_agree_with_sets_of_offsets():
    rng = np.random.default_rng(0)
    for _ in range(100):
        starts = rng.integers(0, 60, rng.integers(0, 9))
        stops = starts + rng.integers(0, 9, len(starts))
        ranges = TokenRanges.of(starts, stops)
        wanted = {n for pair in zip(starts, stops, strict=True) for n in range(*pair)}
        assert ranges.tokens == len(wanted) and (ranges.starts[1:] > ranges.stops[:-1]).all()
        gaps = {n for pair in zip(*ranges.gaps(10, 50), strict=True) for n in range(*pair)}
        assert gaps == set(range(10, 50)) - wanted
        _, lows, highs = ranges.overlaps(np.array([20]), np.array([15]))
        met = {20 + n for pair in zip(lows, highs, strict=True) for n in range(*pair)}
        assert met == wanted & set(range(20, 35))


def test_a_resume_that_leaves_a_view_out_or_rewrites_the_past_is_refused(views):
    data, (half, third, _) = views[0]
    first = TokenStream(data, 8, 4, restrict={5: half})
    for step, asked in [(9, None), (2, None), (9, {5: third}), (9, {10: half}), (2, {6: half})]:
        for remix in (False, True):
            with pytest.raises(UsageError, match=r"could come back.*restrict=\{5: VIEW\}"):
                loaded(saved_at(first, step), data, 8, 4, restrict=asked, remix=remix)
    with pytest.raises(UsageError, match=r"restrict=\{9: VIEW\}"):
        loaded(saved_at(first, 9), data, 8, 4, restrict={5: half, 7: third})
    late = loaded(saved_at(first, 9), data, 8, 4, restrict={5: half, 7: third}, remix=True)
    again = loaded(saved_at(late, 12), data, 8, 4, restrict={5: half, 7: third})
    both = TokenStream(data, 8, 4, restrict={5: half, 9: third})
    assert [plain(again[n]) for n in range(20)] == [plain(both[n]) for n in range(20)]


def test_only_a_view_of_the_streams_own_data_restricts_it(base, views, tmp_path):
    half = views[0][1][0]
    copy = tokenmill.build(half, tmp_path / "copy", val_ratio=0)
    for data, asked, message in [
        (base, half, "dict of views by step"),
        (base, {3: copy}, "is none"),
        (copy, {3: half}, "none of this stream's sources"),
    ]:
        with pytest.raises(UsageError, match=message):
            TokenStream(data, 8, 4, restrict=asked)
    other = tokenmill.select(copy, tmp_path / "other", where="n % 2 = 0")
    data = {"joined": tokenmill.open_tokens(base), "copy": copy}
    stream = TokenStream(data, 8, 1, epochs=1, packing="best-fit", restrict={0: [half, other]})
    seen = {name: set() for name in stream.sources}
    for batch in stream:
        seen[stream.sources[batch["source"][0]]] |= set(batch["input_ids"][0].tolist()) - {EOS}
    assert seen["joined"] == ids_of(half) and seen["copy/a"] | seen["copy/b"] == ids_of(other)


def test_what_a_large_view_lacks_is_kept_for_the_next_start(views, tmp_path, monkeypatch):
    data, (half, *_) = views[1]
    expected = plain(TokenStream(data, 8, 64, restrict={0: half})[0])
    monkeypatch.setattr(restrict, "_SAVED_FROM", 1)
    for _ in range(2):
        assert (
            plain(TokenStream(data, 8, 64, restrict={0: half}, cache_dir=tmp_path)[0]) == expected
        )
        monkeypatch.setattr(restrict, "_pieces", None)


def test_the_plan_counts_what_is_removed(views):
    data, (half, third, _) = views[0]
    options = {"source": "a", "packing": "best-fit", "epochs": 3}
    steps = len(TokenStream(data, 64, 1, **options)) // 3
    stream = TokenStream(data, 64, 1, restrict={steps: half, 2 * steps: third}, **options)
    for entry in (plan := stream.plan()):
        places = (stream.locate(step)[0] for step in range(entry["start"], entry["stop"]))
        padded = sum(span.stop - span.start for place in places for span in place.removed)
        assert entry["removed"] == entry["padded"] == padded
    assert 0 == plan[0]["removed"] < plan[1]["removed"] < plan[2]["removed"]
    assert f"lacks {plan[2]['removed']:,} tokens" in str(plan)


def test_a_narrower_view_is_refused_with_the_lines_and_a_restart_says_what_repeats(views, caplog):
    data, (half, *_) = views[0]
    state = saved_at(TokenStream(data, 8, 4, source="a"), 20)
    with pytest.raises(UsageError, match=r"TokenStream\(\.\.\., restrict=\{20: '.*0-2'\}\)"):
        loaded(state, half, 8, 4, source="a")
    loaded(state, {"new": half}, 8, 4, remix=True)
    assert "read 640 tokens of the source 'a'" in caplog.text and "will repeat" in caplog.text


def test_find_and_show_know_what_was_padding(tmp_path):
    texts = [f"Page {n} says {'calm ' * 9}mark{n}." for n in range(40)]
    tokenizer = builds.train(tmp_path / "bpe")
    pages = builds.write_jsonl(tmp_path / "pages.jsonl", texts)
    data = tokenmill.build(pages, tmp_path / "data", tokenizer, val_ratio=0)
    view = tokenmill.select(data, tmp_path / "view", where="document != 7")
    stream = TokenStream(data, 128, 4, packing="documents", shuffle=False, restrict={10: view})
    state = saved_at(stream, 30)
    for text, steps in (("mark7.", [1]), ("mark6.", [1, 11, 21])):
        (hit,) = tokenmill.find([data, view], text, state)
        assert [visit.step for visit in hit.steps] == steps
    assert "mark7" in tokenmill.show(data, state=state, step=1)
    text = tokenmill.show([data, view], state=state, step=11)
    assert "mark7" not in text and "mark6" in text and "removed by restrict" in text
    assert "Wrote" in tokenmill.show([data, view], state=state, step=11, html=tmp_path / "a.html")
    with pytest.raises(UsageError, match="Add that view"):
        tokenmill.show(data, state=state, step=11)


def test_a_passage_that_a_view_cut_is_padding_within_its_document(tmp_path):
    notice = " ".join(builds.texts(1, 5, 80))
    texts = [f"{own} {notice} {own}" for own in builds.texts(4, 1, 30)]
    pages = builds.write_jsonl(tmp_path / "pages.jsonl", texts)
    data = tokenmill.build(pages, tmp_path / "data", builds.train(tmp_path / "bpe"), val_ratio=0)
    view = tokenmill.dedup(data, tmp_path / "view", passages=True, workers=1)
    options = {"packing": "documents", "shuffle": False, "boundaries": True}
    batch = TokenStream(data, 2048, 4, restrict={0: view}, **options)[0]
    kept = batch["input_ids"][batch["document_ids"] >= 0]
    assert kept.tolist() == tokenmill.open_tokens(view)[:].tolist()
    assert (batch["document_ids"][:, 0] >= 0).all() and len(kept) < len(tokenmill.open_tokens(data))


def test_dataloader_workers_and_model_inputs_follow_a_restriction(views):
    torch = pytest.importorskip("torch")
    from tokenmill.stream.pytorch import TorchStream
    from tokenmill.stream.trainer import hf_inputs

    data, (half, *_) = views[0]
    options = {"restrict": {0: half}, "boundaries": True, "epochs": 1}
    loader = torch.utils.data.DataLoader(TorchStream(data, 16, 8, **options), None, num_workers=1)
    batches = [hf_inputs(batch) for batch in loader]
    for key in ("input_ids", "labels", "shift_labels"):
        seen = {token for batch in batches for token in batch[key].ravel().tolist()}
        assert len(seen) > 500 and seen <= ids_of(half) | {EOS, -100}


def test_a_state_moves_between_a_view_its_copy_and_their_pushes(tmp_path, hub):
    data, _ = chats.build_mix(tmp_path)
    view = tokenmill.select(data, tmp_path / "view", where="document % 3 > 0")
    copy = tokenmill.build(view, tmp_path / "copy", shard_tokens=3000)
    places = [view, copy, tokenmill.push(view, REPO).url, tokenmill.push(copy, REPO + "2").url]
    first = TokenStream(view, 512, 2)
    for one, other in itertools.permutations(places, 2):
        resumed = loaded(saved_at(TokenStream(one, 512, 2), 5), other, 512, 2)
        assert plain(next(resumed)) == plain(first[5])
    assert tokenmill.show(copy, state=saved_at(first, 5), ids=True)
    part = tokenmill.build(view, tmp_path / "part", tokens=5000)
    with pytest.raises(UsageError, match="other data"):
        loaded(saved_at(first, 5), part, 512, 2)


def test_a_restricted_state_moves_to_a_copy_with_the_same_view_of_that(views, tmp_path):
    data, (half, *_) = views[1]
    copy = tokenmill.build(data, tmp_path / "copy", val_ratio=0)
    same = tokenmill.select(copy, tmp_path / "same", where="hash(n + 2) % 2 > 0")
    first = TokenStream(data, 8, 16, restrict={3: half})
    resumed = loaded(saved_at(first, 5), copy, 8, 16, restrict={3: same})
    assert plain(next(resumed)) == plain(first[5])


def test_a_run_that_trained_on_a_test_file_under_the_old_rule_goes_on(tmp_path):
    for number, name in enumerate(("shard_0", "shard_1", "test")):
        (np.arange(500, dtype="<u2") + 500 * number).tofile(tmp_path / f"{name}.bin")
    first = TokenStream(tmp_path, 8, 4, dtype="uint16", train_on_all=True)
    assert len(TokenStream(tmp_path, 8, 1, dtype="uint16", epochs=1)) == 999 // 8
    resumed = loaded(saved_at(first, 5), tmp_path, 8, 4, dtype="uint16")
    assert [plain(resumed[n]) for n in range(40)] == [plain(first[n]) for n in range(40)]
