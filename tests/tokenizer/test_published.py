"""Real tokenizers, held to their own published files as `tokenizers` runs them."""

import inspect
import pydoc_data.topics
import textwrap
from functools import cache
from itertools import product

import pyarrow as pa
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from tests.support import tokenizers as made
from tests.support.tokenizers import HUB_NAMES, assert_exact, published, rows_of, soup
from tokenmill.tokenizer import Encoder, load_tokenizer

pytest.importorskip("gigatoken")

ENGINES = {
    "gpt2": "gigatoken",
    "pythia": "gigatoken",
    "roberta": "gigatoken",
    "smollm2": "gigatoken",
    "dolma2": "gigatoken",
    "llama": "gigatoken",
    "xlm-roberta": "tokenizers",
    "t5": "tokenizers",
}


@pytest.fixture(scope="module", params=ENGINES)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def path(name, request):
    if name in HUB_NAMES:
        return hf_hub_download(HUB_NAMES[name], "tokenizer.json")
    return request.getfixturevalue("fixtures") / "tokenizers" / f"{name}.json"


@pytest.fixture(scope="module")
def encoder(name, path):
    return Encoder(published(name) if name in HUB_NAMES else load_tokenizer(path))


@cache
def prose_and_code():
    prose = [text for _, text in sorted(pydoc_data.topics.topics.items())[::9]]
    return [*prose, inspect.getsource(textwrap), inspect.getsource(inspect)[:40_000]]


def test_real_prose_and_code_get_the_published_ids_on_the_expected_engine(name, path, encoder):
    texts = prose_and_code()
    encoded = encoder.tokenise(pa.array(texts))
    rows = Tokenizer.from_file(str(path)).encode_batch_fast(texts, add_special_tokens=False)
    assert rows_of(encoded) == [[*row.ids, encoder.spec.eos_id] for row in rows]
    assert encoder.engine == ENGINES[name]
    assert encoder.slow == (0 if encoder.engine == "gigatoken" else len(texts))


@pytest.mark.parametrize("step", [997, pytest.param(1, marks=pytest.mark.full)])
def test_every_code_point_gets_the_ids_of_tokenizers(encoder, step):
    texts = [f"a{char}1 {char}'s" for char in made.code_points(step)]
    for first in range(0, len(texts), 100_000):
        assert_exact(encoder, texts[first : first + 100_000])


def test_runs_of_whitespace_get_the_ids_of_tokenizers(encoder):
    runs = ["".join(run) for n in (1, 2, 3) for run in product(" \t\n\r\xa0\u2028", repeat=n)]
    runs += [char * n for char in " \n\t" for n in [*range(4, 35), 48, 49, 64, 65, 1000]]
    texts = [f"{run}a{run}1{run}'s{run}.{run}²{run}" for run in runs]
    assert_exact(encoder, [*runs, *texts, "\t's\u2028"])


def test_every_kind_of_neighbour_gets_the_ids_of_tokenizers(encoder):
    bits = [*made.BITS, "</s>", "<s>", "<mask>", "|||IP_ADDRESS|||", "<|im_end|>", "½", "１"]
    assert_exact(encoder, soup(0, 400, bits=bits))
    if encoder.engine == "gigatoken":
        parsing = Encoder(encoder.spec, parse_special=True)
        assert assert_exact(parsing, soup(1, 1000, 12, bits), parse_special=True) < 400


@pytest.fixture(scope="module")
def vocab_cases(fixtures):
    texts = (fixtures / "gpt2-vocab/cases.inp").read_bytes().decode()
    lines = (fixtures / "gpt2-vocab/cases.out").read_text().splitlines()
    return texts.split("\n__ggml_vocab_test__\n")[:-1], [list(map(int, x.split())) for x in lines]


def test_llama_cpps_awkward_texts_get_the_ids_of_tokenizers(encoder, vocab_cases):
    assert_exact(encoder, vocab_cases[0])


def test_gpt2_gives_the_ids_that_llama_cpp_expects(vocab_cases):
    texts, expected = vocab_cases
    assert len(texts) == 46
    rows = rows_of(Encoder(published("gpt2")).tokenise(pa.array(texts)))
    assert rows == [[*ids, 50256] for ids in expected]
