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
    if corpus.manifest and (
        manifest := read_manifest(at := storage.join(corpus.location, RESERVE))
    ):
        found += built_corpus(at, manifest, storage.Cache()).all_tokens()
    return found
