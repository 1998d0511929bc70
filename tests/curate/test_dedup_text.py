"""`dedup` on data that has its tokenizer: copies as they are made, conversations and old data."""

import random
import textwrap
import unicodedata

import pytest

import tokenmill
from tests.support import builds, chats, views
from tests.support.kills import published
from tests.support.views import removed
from tokenmill import UsageError
from tokenmill.curate import minhash
from tokenmill.curate.folding import words

R = random.Random(0)
WORDS = ["".join(R.choices("abcdefghijklé", k=R.randint(2, 8))) for _ in range(2000)]


def prose(count):
    return " ".join(R.choices(WORDS, k=count))


def edited(text, edits=1):
    parts = text.split(" ")
    for at in R.sample(range(len(parts)), edits):
        parts[at] = "edited"
    return " ".join(parts)


def jaccard(*texts):
    a, b = ({tuple(w[at : at + 5]) for at in range(len(w) - 4)} for w in map(words, texts))
    return len(a & b) / len(a | b)


def build(folder, tokenizer, texts, **splits):
    (folder / "in").mkdir(parents=True)
    for name, own in {"train": texts, **splits}.items():
        builds.write_jsonl(folder / "in" / f"{name}.jsonl", own)
    options = {} if splits else {"val_ratio": 0}
    return tokenmill.build(folder / "in", folder / "data", tokenizer, **options).path


def gone(view):
    return {row["document"]: row["twin_document"] for row in removed(view)}


def copies(view, split="train"):
    return [row["copies"] for row in views.rows(view, split)]


def test_line_ends_wrapping_case_and_accents_make_no_difference(tok, tmp_path):
    text = textwrap.fill(prose(80), 50)
    spellings = [text.replace("\n", "\r\n"), textwrap.fill(text, 23), text.upper()]
    spellings += [unicodedata.normalize("NFD", text), f"\ufeff{textwrap.indent(text, '> ')}\n"]
    data = build(tmp_path, tok, [text, *spellings, "Yes, sir.\n", "YES, Sir.\r\n"])
    view = tokenmill.dedup(data, tmp_path / "view")
    assert gone(view) == dict.fromkeys(range(1, 6), 0) | {7: 6} and copies(view) == [6, 2]
    assert {(r["reason"], r["similarity"]) for r in removed(view)} == {("near duplicate", 1)}
    assert not removed(tokenmill.dedup(data, tmp_path / "exact", exact=True))


def test_similarity_is_that_of_the_words_under_any_tokenizer(tok, tmp_path):
    chinese = "".join(chr(0x4E00 + R.randrange(3000)) for _ in range(300))
    texts = [prose(150) for _ in range(20)]
    texts += [edited(text, 1 + number % 5) for number, text in enumerate(texts)]
    texts += [chinese, f"{chinese[:100]}改\n{chinese[101:]}"]
    one, other = (
        tokenmill.dedup(build(tmp_path / name, tokenizer, texts), tmp_path / name / "view")
        for name, tokenizer in (("a", tok), ("b", builds.train(tmp_path / "bpe", 1, 400)))
    )
    assert removed(one) == removed(other) and gone(one)[41] == 40
    for row in removed(one):
        assert (
            row["similarity"] == jaccard(texts[row["document"]], texts[row["twin_document"]]) >= 0.8
        )
    assert all(20 + n in gone(one) for n in range(20) if jaccard(texts[n], texts[20 + n]) > 0.85)


def test_documents_that_differ_in_little_but_signs_or_order_stay(tok, tmp_path):
    sums = [f"What is 12 {sign} 4?" for sign in "+-*/"]
    mazes = ["\n".join("".join(R.choices("#.", k=30)) for _ in range(20)) for _ in range(3)]
    titled = [f"{'a maze ' * 7}\n{maze}" for maze in mazes]
    bits = [" ".join(R.choices("01", k=500)) for _ in range(3)]
    texts = [*sums, *mazes, *titled, *bits, "😀", "😢", "किताब", "कातिब", "\u200b", "\u200b\u200b"]
    view = tokenmill.dedup(build(tmp_path, tok, [*texts, bits[0] + " 1"]), tmp_path / "view")
    assert gone(view) == {len(texts): 10}


def test_copies_add_up_over_two_runs_and_survive_a_build(tok, tmp_path):
    text, other = prose(100), prose(100)
    near = edited(text)
    data = build(tmp_path, tok, [text, near, other, near, text, near], validation=[prose(9)])
    exact = tokenmill.dedup(data, tmp_path / "exact", exact=True)
    assert copies(exact) == [2, 3, 1] and copies(exact, "validation") == [1]
    copy = tokenmill.build(exact, tmp_path / "copy")
    for number, start in enumerate([data, exact, copy]):
        assert copies(tokenmill.dedup(start, tmp_path / f"view{number}")) == [5, 1]
    chosen = tokenmill.select(exact, tmp_path / "chosen", where="copies > 1", keep_validation=True)
    assert chosen.documents == {"default": 2}


def test_near_copies_of_test_files_go_though_no_split_stores_those(tok, tmp_path):
    test, validation = prose(100), prose(100)
    texts = [edited(test), prose(100), validation.upper()]
    data = build(tmp_path, tok, texts, validation=[validation], test=[test])
    view = tokenmill.dedup(data, tmp_path / "view")
    twins = [(row["document"], row["twin_split"], row["twin_document"]) for row in removed(view)]
    assert twins == [(0, "held-out", None), (2, "validation", 0)]
    tokenmill.inspect(view, html=tmp_path / "page.html")


def test_a_copy_is_found_among_any_number_of_like_conversations(tmp_path):
    system, questions = prose(1000), [prose(3) for _ in range(100)]
    given = [chats.chat(q, "B", system=system) for q in [*questions, *map(str.upper, questions)]]
    path = builds.write_jsonl(tmp_path / "chats.jsonl", given, "messages")
    tokenizer = chats.chat_tokenizer(chats.CHATML)
    data = tokenmill.build(path, tmp_path / "data", tokenizer, messages="messages", val_ratio=0)
    assert gone(tokenmill.dedup(data, tmp_path / "view")) == {100 + n: n for n in range(100)}


@pytest.mark.parametrize(
    "template",
    [chats.CHATML, chats.CHATML.replace("\n", " ").replace("\\n", " ")],
    ids=["lines", "markers alone"],
)
def test_a_conversation_goes_only_if_its_prompt_and_its_answer_both_match(template, tmp_path):
    system, question, answer, canned = prose(400), prose(120), prose(120), prose(400)
    staying = [
        chats.chat(question, answer, system=system),
        chats.chat(question, prose(120), system=system),
        chats.chat(prose(120), answer, system=system),
        *(chats.chat(prose(6), "B", system=system) for _ in range(3)),
        *(chats.chat(prose(6), canned, system=system) for _ in range(3)),
        *(chats.chat(f"{system} {prose(6)}", "B") for _ in range(3)),
        *(chats.chat(f"{question} 3 {sign} 4?", "B") for sign in "+-"),
        chats.chat(answer, question, system=system),
    ]
    going = [
        staying[0],
        chats.chat(edited(question), edited(answer), system=system),
        chats.chat(textwrap.fill(question.upper(), 30), answer, system=system),
        chats.chat(staying[3][1]["content"].upper(), "b", system=system),
    ]
    path = builds.write_jsonl(tmp_path / "chats.jsonl", staying + going, "messages")
    tokenizer = chats.chat_tokenizer(template)
    data = tokenmill.build(path, tmp_path / "data", tokenizer, messages="messages", val_ratio=0)
    view, count = tokenmill.dedup(data, tmp_path / "view"), len(staying)
    assert gone(view) == {count: 0, count + 1: 0, count + 2: 0, count + 3: 3}
    assert chats.masked_documents(view) == chats.masked_documents(data)[:count]
    assert gone(tokenmill.dedup(data, tmp_path / "exact", exact=True)) == {count: 0}


@pytest.fixture(scope="module")
def weeks(tok, tmp_path_factory):
    """Old and new data, and their texts."""
    folder, old, held = tmp_path_factory.mktemp("weeks"), [prose(100) for _ in range(30)], prose(99)
    fresh = [prose(100) for _ in range(3)]
    new = [fresh[0], old[4], edited(old[9]), edited(held), *fresh, edited(fresh[1]), held]
    data = build(folder / "old", tok, old, validation=[held]), build(folder / "new", tok, new)
    return *data, [held, *old], new


@pytest.mark.parametrize("exact", [False, True])
def test_against_agrees_with_a_dedup_of_both_and_hashes_the_old_once(
    weeks, tok, tmp_path, monkeypatch, exact
):
    old, new, old_texts, new_texts = weeks
    before, view = published(old), tokenmill.dedup(new, tmp_path / "a", against=old, exact=exact)
    both = tokenmill.dedup(build(tmp_path, tok, old_texts + new_texts), tmp_path / "b", exact=exact)
    assert views.ids(view) == views.ids(both)[len(old_texts) :]
    twins = {
        r["document"]: (r["twin_path"], r["twin_split"], r["twin_document"]) for r in removed(view)
    }
    assert twins[1] == (old, "train", 4) and twins[8] == (old, "validation", 0)
    assert twins[4] == (None, "train", 0) and len(twins) == (3 if exact else 6)
    tokenmill.inspect(view, html=tmp_path / "page.html")

    hashed, real = [], minhash.hash_unit
    monkeypatch.setattr(minhash, "hash_unit", lambda *a: hashed.append(a[1]) or real(*a))
    again = tokenmill.dedup(new, tmp_path / "c", against=[old], exact=exact)
    assert removed(again) == removed(view) and published(old) == before
    assert sum(unit.documents.documents for unit in hashed) == len(new_texts)


@pytest.mark.parametrize("exact", [False, True])
def test_new_held_out_documents_go_only_if_the_old_data_trains_on_them(weeks, tok, tmp_path, exact):
    old, _, (old_held, *old_texts), _ = weeks
    own, near = prose(100), edited(old_texts[1])
    held = [own, old_texts[0], near, own, edited(own), near, old_held]
    new = build(tmp_path, tok, [prose(100)], validation=held)
    view = tokenmill.dedup(new, tmp_path / "view", against=old, exact=exact)
    twins = {
        (r["split"], r["document"]): (r["twin_path"], r["twin_document"]) for r in removed(view)
    }
    expected = {1: 0} if exact else {1: 0, 2: 1, 5: 1}
    assert twins == {("validation", n): (old, twin) for n, twin in expected.items()}
    stay = [ids for n, ids in enumerate(views.ids(new, "validation")) if n not in expected]
    assert views.ids(view, "validation") == stay and copies(view, "validation") == [1] * len(stay)
    tokenmill.inspect(view, html=tmp_path / "page.html")


def test_against_takes_views_and_other_tokenizers_and_sees_old_data_change(weeks, tok, tmp_path):
    old, new, old_texts, _ = weeks
    narrow = tokenmill.select(old, tmp_path / "narrow", where="document > 5")
    assert sorted(gone(tokenmill.dedup(new, tmp_path / "a", against=narrow))) == [2, 3, 4, 7, 8]
    other = build(tmp_path / "other", builds.train(tmp_path / "bpe", 1, 400), old_texts[5:6])
    assert sorted(gone(tokenmill.dedup(new, tmp_path / "b", against=other))) == [1, 4, 7, 8]
    with pytest.raises(UsageError, match="different tokenizers"):
        tokenmill.dedup(new, tmp_path / "c", against=other, exact=True)
    path = builds.write_jsonl(tmp_path / "changed.jsonl", old_texts[10:11])
    tokenmill.build(path, other, tmp_path / "bpe", val_ratio=0, overwrite=True)
    assert sorted(gone(tokenmill.dedup(new, tmp_path / "d", against=other))) == [2, 4, 7, 8]
    with pytest.raises(UsageError, match="another --out"):
        tokenmill.dedup(new, narrow, against=narrow, overwrite=True)
    with pytest.raises(UsageError, match="Leave out --against"):
        tokenmill.dedup(new, tmp_path / "e", against=new)
