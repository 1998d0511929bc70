"""The GoLLeM-v5 expanded corpus, as a view over its parts.

It is the corpus, then FineWeb less the overlap ranges, then OpenStax several times. Making the view
reads the ranges file and checks the sizes, so the counts are compared with the published ones
before any token is served or written.
"""

import dataclasses
from dataclasses import dataclass

from tokenmill import storage
from tokenmill.counts import parse_count
from tokenmill.curate.ranges import read_ranges
from tokenmill.errors import DataError
from tokenmill.formats.protocol import Tokens
from tokenmill.formats.width import WidthError
from tokenmill.report import log
from tokenmill.tokens import compose
from tokenmill.tokens.open import open_tokens

EOS_ID = 12285
VOCAB_SIZE = 12288
OS_REPEAT = 4
VALIDATION_FILE = "val.bin"

PUBLISHED = {
    "the corpus": 5_396_605_407,
    "the skipped part of FineWeb": 57_241_804,
    "the kept part of FineWeb": 2_756_248_149,
    "OpenStax": 35_185_551,
}


@dataclass(frozen=True)
class Parts:
    """Where the four inputs are."""

    corpus: str
    fineweb: str
    openstax: str
    overlap: str

    @classmethod
    def in_folder(cls, folder: str) -> "Parts":
        return cls(
            corpus=storage.join(folder, "train.bin"),
            fineweb=storage.join(folder, "fineweb_edu_clean.bin"),
            openstax=storage.join(folder, "openstax_clean.bin"),
            overlap=storage.join(folder, "fineweb_overlap_docs.jsonl"),
        )


def open_part(location: str) -> Tokens:
    """Open one headerless uint16 file, with no document bounds: an EOS may lie inside one."""
    try:
        tokens = open_tokens(location, dtype="uint16")
    except WidthError as error:
        raise DataError(
            f"{error.cause}\nGoLLeM's parts are always uint16, so fetch this one again: "
            "only `tokenmill merge` takes --dtype."
        ) from error
    info = dataclasses.replace(tokens.info, vocab_size=VOCAB_SIZE, eos_id=EOS_ID)
    return compose.with_info(tokens, info)


def expanded(parts: Parts, os_repeat: int = OS_REPEAT, strict: bool = False) -> Tokens:
    """Join the parts. Counts other than the published ones warn, or raise if `strict`."""
    os_repeat = parse_count(os_repeat, "os_repeat", minimum=0)
    corpus, fineweb, openstax = map(open_part, (parts.corpus, parts.fineweb, parts.openstax))
    kept = compose.skip(fineweb, read_ranges(parts.overlap, fineweb))

    counts = (len(corpus), len(fineweb) - len(kept), len(kept), len(openstax))
    differences = [
        f"{name} has {count:,} tokens, not {published:,}"
        for (name, published), count in zip(PUBLISHED.items(), counts, strict=True)
        if count != published
    ]
    if differences:
        message = f"These are not the published GoLLeM-v5 parts: {'; '.join(differences)}."
        if strict:
            raise DataError(f"{message} Fetch them again, or leave out --strict.")
        log.warning("%s", message)
    return compose.concatenate([corpus, kept, compose.repeat(openstax, os_repeat)])
