"""Builds of conversations that release 0.2.0 left behind, with their work records.

`released_chats.tar.xz` was made by running this file with that release installed. Never remake it
with a later one.
"""

import contextlib
import json
import os
import shutil
import tarfile
import tempfile
from pathlib import Path

import tokenmill

ARCHIVE = Path(__file__).with_suffix(".tar.xz")
TEMPLATE = (
    "{% for m in messages %}<|endoftext|>{{ m.role }}: {{ m.content }}<|endoftext|>{% endfor %}"
)
# What the last row of each case has besides: in its first answer, and beside its messages.
CASES = {"plain": ({}, {}), "weight": ({"weight": 0}, {}), "system": ({}, {"system": "Be brief."})}


def build(name, **more):
    options = {"val_ratio": 0.2, "shard_tokens": 600, "chat_template": "chat.jinja", **more}
    return tokenmill.build(f"{name}.jsonl", name, "bpe", messages="messages", **options)


def _row(number, in_answer, in_row):
    said = [f"Twice {number}?", str(2 * number), "Sure?", "Yes."]
    roles = 2 * ["user", "assistant"]
    messages = [{"role": role, "content": text} for role, text in zip(roles, said, strict=True)]
    messages[1] |= in_answer
    return json.dumps({"messages": messages, **in_row}) + "\n"


def _record():
    os.mkdir("bpe")
    shutil.copy(ARCHIVE.parents[1] / "released" / "0.1.0" / "data" / "tokenizer.json", "bpe")
    Path("bpe/tokenizer_config.json").write_text(json.dumps({"eos_token": "<|endoftext|>"}))
    Path("chat.jinja").write_text(TEMPLATE)
    for name, fields in CASES.items():
        rows = [*(_row(number, {}, {}) for number in range(30)), _row(30, *fields)]
        Path(f"{name}.jsonl").write_text("".join(rows))
        build(name)

    def anonymous(entry):
        entry.uid, entry.gid, entry.uname, entry.gname, entry.mtime = 0, 0, "", "", 1
        return entry

    with tarfile.open(ARCHIVE, "w:xz") as archive:
        archive.add(".", filter=anonymous)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        _record()
