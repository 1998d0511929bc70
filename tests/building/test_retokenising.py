"""Building from tokens with another tokenizer gives what building from their text would."""

import json

import pytest
from tokenizers import Tokenizer, normalizers, processors

import tokenmill
from tests.support import builds, chats, views
from tests.support.streams import saved_at
from tokenmill import UsageError
from tokenmill.tokenizer import load_tokenizer
from tokenmill.tokens.held_out import held_out_tokens
from tokenmill.tokens.open import open_corpus

TEXTS = [f"{text} é 中 {builds.EOS} <fim>." for text in builds.texts(120)]


def tokenizer(path, seed, *special, bos=None, normalizer=None):
    file = str(builds.train(path, seed, 300 + 10 * seed) / "tokenizer.json")
    made = Tokenizer.from_file(file)
    made.add_special_tokens([*special, *([bos] if bos else [])])
    if bos:
        start = [(bos, made.token_to_id(bos))]
        made.post_processor = processors.TemplateProcessing(f"{bos} $A", special_tokens=start)
    if normalizer:
        made.normalizer = normalizer
    made.save(file)
    return path


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return tokenizer(tmp_path_factory.mktemp("old"), 1, "<fim>", "<own>", bos="<s>")


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return tokenizer(tmp_path_factory.mktemp("new"), 2, "<pad>", "<fim>", bos="<start>")


@pytest.fixture
def from_text(tmp_path):
    rows = [json.dumps({"text": text, "n": n}) + "\n" for n, text in enumerate(TEXTS)]
    (tmp_path / "a.jsonl").write_text("".join(rows[:70]))
    (tmp_path / "b.jsonl").write_text("".join(rows[70:]))
    given = {"source": {name: tmp_path / f"{name}.jsonl" for name in "ab"}, "keep": "n"}
    given |= {"weight": {"a": 3, "b": 1}, "val_ratio": 0.2}

    def run(name, tok, **options):
        return tokenmill.build(None, tmp_path / name, tok, **given | options).path

    return run


def held_out(data):
    sources = held_out_tokens(open_corpus(data))
    return {tuple(t.document(n).tolist()) for t in sources for n in range(t.num_documents)}


@pytest.mark.parametrize(
    "first", [{}, {"no_eos": True}, {"no_bos": True}, {"allow_special": ["<fim>"]}], ids=str
)
def test_the_result_is_that_of_a_build_from_the_text(from_text, tmp_path, old, new, first):
    data = from_text("first", old, **first)
    direct = from_text("direct", new, allow_special=first.get("allow_special", ()))
    again = tokenmill.build(data, tmp_path / "again", new).path
    for split in ("train", "validation"):
        assert views.rows(again, split) == views.rows(direct, split)
    got, wanted = open_corpus(again).manifest, open_corpus(direct).manifest
    for name in ("weights", "tokenizer", "tokenizer_name", "bos_id", "eos_id", "inputs"):
        assert getattr(got, name) == getattr(wanted, name)
    assert got.options["retokenised_from"] == [open_corpus(data).manifest.tokenizer_name]
    assert "up to date" in str(tokenmill.build(data, again, new))
    tokenmill.verify(again)


def test_joined_parts_keep_their_delimiters_and_held_out_documents_stay_so(
    from_text, tmp_path, old, new
):
    data, direct = (from_text(name, tok, val_tokens=50) for name, tok in (("d", old), ("e", new)))
    joining = {"where": "n % 7 > 0", "concat_by": "n // 10", "order_by": "n"}
    view = tokenmill.select(data, tmp_path / "view", **joining)
    wanted = tokenmill.select(direct, tmp_path / "wanted", **joining)
    again = tokenmill.build(view, tmp_path / "again", new).path
    assert views.rows(again) == views.rows(wanted)
    assert held_out(again) == held_out(direct) and len(held_out(again)) > 10
    assert open_corpus(again).manifest.options["selected_by"][0][0:2] == ["tokenmill", "select"]
    with pytest.raises(tokenmill.TokenmillError):  # it is no copy, so a state does not move to it
        tokenmill.show(again, state=saved_at(tokenmill.TokenStream(view, 16, 2), 1))


def test_a_special_id_that_the_new_tokenizer_lacks_is_refused(tmp_path, old, new):
    text = builds.write_jsonl(tmp_path / "a.jsonl", ["one <own> two"])
    data = tokenmill.build(text, tmp_path / "data", old, allow_special=["<own>"], val_ratio=0)
    with pytest.raises(UsageError, match=r"<own>.*--format jsonl"):
        tokenmill.build(data, tmp_path / "again", new)


@pytest.mark.parametrize("step", [normalizers.Lowercase, normalizers.NFKC, normalizers.Strip])
def test_a_tokenizer_that_loses_text_is_refused_unless_the_new_one_loses_it_too(
    from_text, tmp_path, new, step
):
    lossy, alike = (tokenizer(tmp_path / f"t{n}", n, normalizer=step()) for n in (1, 2))
    data = from_text("data", lossy)
    with pytest.raises(UsageError, match=r"loses text.*original text"):
        tokenmill.build(data, tmp_path / "again", new)
    again = tokenmill.build(data, tmp_path / "again", alike)
    assert views.rows(again) == views.rows(from_text("direct", alike))


def test_masked_data_is_refused(tmp_path, new):
    chats.chat_tokenizer(chats.CHATML).save_pretrained(tmp_path / "chatml")
    text = builds.write_jsonl(tmp_path / "chat.jsonl", chats.conversations(5), "messages")
    data = tokenmill.build(text, tmp_path / "data", tmp_path / "chatml", messages="messages")
    with pytest.raises(UsageError, match="loss mask"):
        tokenmill.build(data, tmp_path / "again", new)


def test_documents_with_no_text_are_dropped_and_counted(tmp_path, old, new):
    spec = load_tokenizer(old)
    rows = [[70, 71, spec.eos_id], [spec.eos_id], [spec.bos_id, spec.eos_id], [72, spec.eos_id]]
    (tmp_path / "ids.jsonl").write_text("".join(json.dumps({"tokens": r}) + "\n" for r in rows))
    data = tokenmill.build(tmp_path / "ids.jsonl", tmp_path / "data", old)
    again = tokenmill.build(data, tmp_path / "again", new)
    assert [sum(one.documents["train"].values()) for one in (data, again)] == [4, 2]
    assert open_corpus(again.path).manifest.dropped == {"empty": 2}
    assert "2 empty documents were dropped" in str(again)
