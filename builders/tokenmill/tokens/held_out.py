"""All the documents that a dataset holds out, whether or not one of its splits shows them.

A build stores only so much validation, and no test files. It keeps the rest in its reserve: a
second built dataset inside the work folder, which is never trained on, exported or published.
"""

from tokenmill import storage
from tokenmill.formats.built import built_corpus
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.manifest import WORK, read_manifest
from tokenmill.formats.protocol import Tokens
from tokenmill.splits import is_held_out

RESERVE = f"{WORK}/held-out"


def held_out_tokens(corpus: Corpus) -> list[Tokens]:
    """List the sources of every held-out split and of the reserve. A document may be in several.

    A view gives those of its base, since a document that the view leaves out is still held out.
    """
    found = [
        tokens
        for split, sources in (corpus.base or corpus).splits.items()
        if is_held_out(split)
        for tokens in sources.values()
    ]
    return found + [tokens for reserve in open_reserves(corpus) for tokens in reserve.all_tokens()]


def open_reserves(corpus: Corpus) -> list[Corpus]:
    """Open the reserve of each built dataset behind `corpus`, if it holds any documents."""
    if corpus.base:
        return open_reserves(corpus.base)
    if corpus.manifest is None:
        inner = [*corpus.joined, *(corpus.parts or {}).values()]
        return [reserve for one in inner for reserve in open_reserves(one)]
    manifest = read_manifest(folder := storage.join(corpus.location, RESERVE))
    return [built_corpus(folder, manifest, storage.Cache())] if manifest and manifest.splits else []
