"""Record what a release stores and offers: `python -m tests.released.record VERSION`.

Every later release is tested against every recorded folder. Add one for each release that changes a
format or adds to the interface; never record one again.
"""

import ctypes
import inspect
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import xxhash
import zarr

import tokenmill
from tests.support import builds, chats, views
from tokenmill import sparse
from tokenmill.cli.main import app
from tokenmill.hf.load import loader_names
from tokenmill.tokens.held_out import held_out_tokens
from tokenmill.tokens.open import open_corpus

RECIPE = """tokenizer = "data"

[sources.long]
files = "long.jsonl"
weight = 0.7

[sources.short]
files = ["short.jsonl"]
text_field = "body"
weight = 0.3
"""
MIX = """tokenizer = "mix"

[sources.chat]
files = "chat.jsonl"
messages = "messages"

[sources.web]
files = "web.jsonl"
keep = ["url", "score"]
"""
STREAMS = [
    ("data", {"seed": 3}),
    ("data", {"shuffle": "blocks", "packing": "best-fit", "batch_size": {0: 2, 9: 4}}),
    ("data", {"packing": "documents", "weights": {0: None, 9: {"long": 1, "short": 2}}}),
    ("data", {"shuffle": "offsets"}),
    ("data", {"packing": "windows", "shuffle": False}),
    ("raw.bin", {}),
    ("pair", {}),
    ("rows.zarr", {"eos_id": 0}),
]


def open_stream(folder, number):
    path, options = STREAMS[number]
    return tokenmill.TokenStream(folder / path, **{"context_size": 16, "batch_size": 4} | options)


def open_sparse(folder):
    return sparse.SparseStream(folder / "positions", batch_size=4, seed=1)


def digest(arrays):
    return xxhash.xxh64_hexdigest(json.dumps([array.tolist() for array in arrays]).encode())


def continuation(stream):
    batches = [next(stream) for _ in range(100)]  # into the next pass
    keys = ("indices", "targets") if "indices" in batches[0] else ("input_ids", "targets", "source")
    return digest(batch[key] for batch in batches for key in keys)


def documents(path):
    found = {}
    for split, of in tokenmill.inspect(path)["splits"].items():
        for source in of["sources"]:
            tokens = tokenmill.open_tokens(path, split, source)
            found[f"{split}/{source}"] = digest(map(tokens.document, range(tokens.num_documents)))
    return found


def _signature(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        default = parameter.default
        plain = isinstance(default, int | float | str | None)
        yield f"{name}({parameter.name}{f'={default!r}' if plain else ''})"
        if parameter.kind == parameter.POSITIONAL_OR_KEYWORD:
            yield f"{name}({parameter.name} at {place})"


def surface():
    """A line for each public name, argument, default, position, flag and config."""
    lines = []
    for module in (tokenmill, sparse):
        for name in module.__all__:
            value, name = getattr(module, name), f"{module.__name__}.{name}"
            lines.append(name)
            if inspect.isfunction(value) or name.endswith("Stream"):
                lines += _signature(name, value)
            if name.endswith("Stream"):
                lines += [f"{name}.{member}" for member in vars(value) if member[0] != "_"]
            if inspect.isclass(value) and issubclass(value, ctypes.Structure):
                lines += [f"{name}.{field[0]} at {at}" for at, field in enumerate(value._fields_)]
    for name, command in app.commands.items():
        flags = [flag for option in command.params for flag in option.opts if flag[0] == "-"]
        lines += [f"tokenmill {name}", *(f"tokenmill {name} {flag}" for flag in flags)]
    for name in loader_names():
        module = __import__(f"tokenmill.loaders.{name}.{name}", fromlist=[name])
        (builder,) = (
            kind
            for kind in vars(module).values()
            if hasattr(kind, "BUILDER_CONFIGS") and kind.__module__ == module.__name__
        )
        lines += [f"loaders/{name} {config.name}" for config in builder.BUILDER_CONFIGS]
        lines += [f"loaders/{name} {key}=" for key in builder.BUILDER_CONFIG_CLASS.arguments()]
    return sorted(lines)


def open_growing(folder):
    """Over a view of data with columns and masks, with the options of version 2 of the state."""
    options = {"batch_tokens": 128, "max_context": 64, "max_passes": {"web": 3}}
    options["overlong"] = "split"  # the upgrade step; a state of 0.2 keeps its own packing
    packing = {"chat": "best-fit"}
    return tokenmill.TokenStream(folder / "view", {0: 16, 9: 32}, packing=packing, **options)


def contents(path):
    """A hash of every document's ids, mask and columns, and of what a view removed."""
    found = [views.rows(path, split) for split in ("train", "validation")]
    found.append(chats.masked_documents(path))
    if (path / "removed.parquet").exists():
        found.append(views.removed(path))
    return xxhash.xxh64_hexdigest(json.dumps(found).encode())


def record_version_2(folder):
    chats.chat_tokenizer(chats.CHATML).save_pretrained(folder / "bpe")
    texts = builds.texts(30, 3, 20)
    rows = [{"text": text, "url": f"a.example/{n}", "score": n / 10} for n, text in enumerate(texts * 2)]
    (folder / "web.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    builds.write_jsonl(folder / "chat.jsonl", chats.conversations(20), "messages")
    (folder / "mix.toml").write_text(MIX)
    tokenmill.build(folder / "mix.toml", folder / "mix", folder / "bpe", val_ratio=0.2)
    tokenmill.dedup(folder / "mix", folder / "unique")
    tokenmill.select(folder / "unique", folder / "view", where="score IS NULL OR score > 0.5")
    for name in ("bpe", "unique", "mix/.tokenmill"):
        shutil.rmtree(folder / name)
    stream = open_growing(folder)
    stream.skip(2, at=4)
    stream.seek(7)
    found = {name: contents(folder / name) for name in ("mix", "view")}
    return found | {"state": stream.state_dict(), "then": continuation(stream)}


def open_restricted(folder):
    """Over a view of pieces, with a restriction, which version 3 of the state records."""
    restrict = {5: folder / "narrower"}
    return tokenmill.TokenStream(folder / "pieces", 16, 4, boundaries=True, restrict=restrict)


def scores(folder, out):
    view = tokenmill.annotate(folder / "pages", out, scorer={"again": folder / "scorer"})
    return [round(row["again"], 4) for row in views.rows(view)]


def held_out(folder):
    """A hash of every held-out document, those that no split stores included."""
    sources = held_out_tokens(open_corpus(folder / "pages"))
    return digest(one.document(n) for one in sources for n in range(one.num_documents))


def record_version_3(folder):
    texts, footer = builds.texts(80, 4, 20), "\n".join(builds.texts(3, 5, 20))
    rows = [
        {"text": f"{text}\n{footer}\nPage {n}: {text[::-1]}", "site": {"id": n % 9}, "good": n % 2}
        for n, text in enumerate(texts)
    ]
    (folder / "crawl").mkdir()
    for name, some in {"train": rows[:64], "val": rows[64:72], "test": rows[72:]}.items():
        (folder / f"crawl/{name}.jsonl").write_text("".join(json.dumps(r) + "\n" for r in some))
    pages = tokenmill.build(folder / "crawl", folder / "pages", folder / "data", keep="*")
    tokenmill.train_scorer(pages, out=folder / "scorer", label="good = 1")
    cut = tokenmill.dedup(pages, folder / "cut", passages=True, min_tokens=16)
    scored = tokenmill.annotate(cut, folder / "scored", signals=True, scorer={"q": folder / "scorer"})
    arranged = {"concat_by": "site.id", "order_by": "words DESC", "repeat": 1.5}
    pieces = tokenmill.select(scored, folder / "pieces", where="document <> 3", **arranged)
    tokenmill.select(pieces, folder / "narrower", where="site.id <> 2")
    stream = open_restricted(folder)
    stream.seek(7)
    found = {name: contents(folder / name) for name in ("pages", "pieces")}
    found |= {"held out": held_out(folder), "scores": scores(folder, folder / "again")}
    work = [path for path in (folder / "pages/.tokenmill").iterdir() if path.name != "held-out"]
    for path in [*work, *(folder / name for name in ("crawl", "cut", "scored", "again"))]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return found | {"state": stream.state_dict(), "then": continuation(stream)}


def record(folder):
    folder.mkdir()
    builds.write_jsonl(folder / "long.jsonl", builds.texts(24, 1, 40))
    builds.write_jsonl(folder / "short.jsonl", builds.texts(60, 2, 6), key="body")
    (folder / "recipe.toml").write_text(RECIPE)
    tokenizer = builds.train(folder / "bpe")
    data = tokenmill.build(
        folder / "recipe.toml", folder / "data", tokenizer, val_ratio=0.2, shard_tokens=700
    )
    tokenmill.export(data, "raw", folder / "raw.bin")
    tokenmill.export(data, "megatron", folder / "pair")
    rows = tokenmill.open_tokens(data)[: 20 * 48].reshape(20, 48)
    zarr.create_array(folder / "rows.zarr", data=rows, chunks=(8, 24), zarr_format=2)
    with sparse.open_writer(folder / "games" / "a.binpack", features=50) as writer:
        writer.write([np.arange(n % 5) * 7 + n % 3 for n in range(30)], targets=np.arange(30) / 4)
    tokenmill.build("loaders/binpack", folder / "positions", data_dir=folder / "games")
    for name in ("bpe", "games", "data/.tokenmill", "positions/.tokenmill"):
        shutil.rmtree(folder / name)

    streams = []
    for stream in [*(open_stream(folder, n) for n in range(len(STREAMS))), open_sparse(folder)]:
        stream.seek(7)
        streams.append({"state": stream.state_dict(), "then": continuation(stream)})
    expected = {"documents": documents(data), "streams": streams[:-1], "sparse": streams[-1]}
    expected["version 2"] = record_version_2(folder)
    expected["version 3"] = record_version_3(folder)
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    (folder / "surface.txt").write_text("\n".join(surface()) + "\n")


if __name__ == "__main__":
    record(Path(__file__).parent / sys.argv[1])
