"""Documents begin with a BOS where the tokenizer's template puts one before every text."""

import json

import pytest
from tokenizers import Tokenizer, processors

import tokenmill
from tests.support import builds
from tests.support.chats import CHATML, chat_tokenizer
from tokenmill import UsageError
from tokenmill.tokenizer import load_tokenizer, wants_bos

PLAIN = chat_tokenizer(CHATML).backend_tokenizer
IDS = {token: PLAIN.token_to_id(token) for token in ("<s>", "</s>", "<|im_start|>")}


def template(single):
    return processors.TemplateProcessing(single=single, special_tokens=list(IDS.items()))


def save(folder, processor, **config):
    tokenizer = Tokenizer.from_str(PLAIN.to_str())
    tokenizer.post_processor = processor
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"bos_token": "<s>", "eos_token": "</s>"} | config
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def first_ids(tmp_path, tokenizer, **options):
    if not (text := tmp_path / "a.jsonl").exists():
        builds.write_jsonl(text, builds.texts(20, longest=8))
    tokens = tokenmill.open_tokens(tokenmill.build(text, tmp_path / "out", tokenizer, **options))
    return {int(tokens.document(n)[0]) for n in range(tokens.num_documents)}


@pytest.mark.parametrize(
    ("processor", "config", "expected"),
    [
        (template("<s> $A"), {}, True),
        (processors.Sequence([processors.ByteLevel(), template("<s> $A </s>")]), {}, True),
        (processors.RobertaProcessing(("</s>", IDS["</s>"]), ("<s>", IDS["<s>"])), {}, True),
        (processors.ByteLevel(), {"add_bos_token": True}, True),
        (processors.ByteLevel(), {"add_bos_token": False}, False),
        (template("$A </s>"), {}, False),
    ],
)
def test_the_template_decides(tmp_path, processor, config, expected):
    spec = load_tokenizer(save(tmp_path / "tok", processor, **config))
    assert wants_bos(spec) is wants_bos(load_tokenizer(spec, eos="<|im_end|>")) is expected


def test_a_build_follows_the_template_and_saves_a_tokenizer_that_does_too(tmp_path):
    tokenizer = save(tmp_path / "tok", template("<|im_start|> $A"), bos_token=None)
    assert first_ids(tmp_path, tokenizer) == {IDS["<|im_start|>"]}
    saved = Tokenizer.from_file(str(tmp_path / "out" / "tokenizer.json"))
    assert saved.encode("a").ids[0] == IDS["<|im_start|>"]


@pytest.mark.parametrize("without", [{"no_bos": True}, {"bos": False}])
def test_a_dataset_without_a_bos_gains_one_only_by_overwrite(tmp_path, without, caplog):
    tokenizer = save(tmp_path / "tok", template("<s> $A"))
    assert IDS["<s>"] not in first_ids(tmp_path, tokenizer, **without)
    assert "--no-bos" in (tmp_path / "out" / "README.md").read_text()
    assert "up to date" in str(tokenmill.build(tmp_path / "a.jsonl", tmp_path / "out", tokenizer))
    assert "--overwrite" in caplog.text
    assert first_ids(tmp_path, tokenizer, overwrite=True) == {IDS["<s>"]}


def test_a_template_that_adds_more_than_the_bos_needs_a_flag(tmp_path):
    tokenizer = save(tmp_path / "tok", template("<s> <|im_start|> $A"))
    with pytest.raises(UsageError, match=r"<s><\|im_start\|>.*--no-bos"):
        first_ids(tmp_path, tokenizer)
    with pytest.raises(UsageError, match=r"--bos.*--no-bos"):
        first_ids(tmp_path, tokenizer, bos=True, no_bos=True)
    assert first_ids(tmp_path, tokenizer, bos=True) == {IDS["<s>"]}
