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
    corpus = corpus.base or corpus
    found = [
        tokens
        for split, sources in corpus.splits.items()
        if is_held_out(split)
        for tokens in sources.values()
    ]
    reserve = open_reserve(corpus)
    return found + reserve.all_tokens() if reserve else found


def open_reserve(corpus: Corpus) -> Corpus | None:
    """Open the reserve of a built dataset, or of a view's base, if it holds any documents."""
    corpus = corpus.base or corpus
    if corpus.manifest is None:
        return None
    manifest = read_manifest(folder := storage.join(corpus.location, RESERVE))
    return built_corpus(folder, manifest, storage.Cache()) if manifest and manifest.splits else None
