import json
import pickle

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tokenmill import DataError, UsageError
from tokenmill.tokenizer import load_tokenizer
from tokenmill.tokenizer.decoding import decode, decoder_of

PIECES = ["▁", "▁▁a▁b", "a", "##ing", ".", "n't", " do not", "é", "x</w>", "▁a-long-token-" * 3]
BYTES = [f"<0x{byte:02X}>" for byte in b" \nA\xe2\x96\x81\xc3\xa9\xff"]
SPACES = decoders.Replace("▁", " ")
FALLBACK = [SPACES, decoders.ByteFallback(), decoders.Fuse()]
DECODERS = {  # and whether a table stands in for each
    "bytes": (decoders.ByteLevel(), True),
    "llama": (decoders.Sequence([*FALLBACK, decoders.Strip(" ", 1, 0)]), True),
    "gemma": (decoders.Sequence(FALLBACK), True),
    "t5": (decoders.Metaspace(), True),
    "no prefix": (decoders.Metaspace(prepend_scheme="never"), True),
    "bert": (decoders.WordPiece(), True),
    "none": (None, True),
    "suffix": (decoders.BPEDecoder(), False),
    "strips two": (decoders.Sequence([*FALLBACK, decoders.Strip(" ", 2, 0)]), False),
    "spaces last": (decoders.Sequence([decoders.ByteFallback(), SPACES]), False),
}


def spec_of(name, folder):
    some_bytes = sorted(pre_tokenizers.ByteLevel.alphabet())[::3] if name == "bytes" else []
    vocabulary = dict.fromkeys([*PIECES, *BYTES, *some_bytes])
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(vocabulary)}, []))
    if DECODERS[name][0]:
        tokenizer.decoder = DECODERS[name][0]
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.add_tokens(["  ", "é é", "Ġé"])
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return load_tokenizer(folder)


def agrees_on_random_ids(spec, dtype):
    rng = np.random.default_rng(0)
    bounds = np.cumsum([0, *rng.integers(0, 7, 3000)])
    ids, starts, stops = (
        rng.integers(0, spec.vocab_size, bounds[-1], dtype),
        bounds[:-1],
        bounds[1:],
    )
    found = decoder_of(spec).strings(ids, starts, stops)
    found.validate(full=True)
    return found.to_pylist() == [decode(spec, ids[a:b]) for a, b in zip(starts, stops, strict=True)]


@pytest.mark.parametrize("name", DECODERS)
def test_any_ids_give_the_text_that_tokenizers_gives(name, tmp_path):
    spec = spec_of(name, tmp_path)
    assert agrees_on_random_ids(spec, np.uint16)
    assert (decoder_of(spec)._table is not None) == DECODERS[name][1]


@pytest.mark.parametrize("name", ["dolma2", "llama"])
def test_published_tokenizers_agree_too(name, fixtures):
    spec = load_tokenizer(fixtures / "tokenizers" / f"{name}.json", need_eos=False)
    assert agrees_on_random_ids(spec, np.int64) and decoder_of(spec)._table is not None


def test_documents_lose_their_bos_and_eos(tmp_path):
    spec = spec_of("llama", tmp_path)
    bos, eos, decoder = spec.bos_id, spec.eos_id, pickle.loads(pickle.dumps(decoder_of(spec)))
    ids = np.array([bos, 1, eos, eos, 2, eos, 2, eos], np.uint16)
    texts = decoder.documents(ids, np.array([0, 3, 4, 4, 8]))
    assert texts.to_pylist() == [" a b", "", "", "a</s>a"]
    assert len(decoder.documents(ids[:0], np.array([0]))) == 0
    with pytest.raises(DataError, match="999"):
        decoder.documents(np.array([999]), np.array([0, 1]))
    with pytest.raises(UsageError, match="outside the 8 ids"):
        decoder.strings(ids, np.array([0]), np.array([9]))


@pytest.mark.parametrize("name", ["bytes", "llama", "suffix"])
def test_a_long_text_is_decoded_as_a_short_one_is(name, tmp_path, monkeypatch):
    spec = spec_of(name, tmp_path)
    ids = np.random.default_rng(0).integers(0, spec.vocab_size, 200)
    wanted = decode(spec, ids)
    monkeypatch.setattr("tokenmill.tokenizer.decoding._MOST_DECODED_PLAINLY", 10)
    assert decode(spec, ids) == wanted
