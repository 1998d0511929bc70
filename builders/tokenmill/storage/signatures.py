"""Formats that are neither plain text nor bare token ids, and what to do with each.

Whoever is about to take a file for one of those two asks here first. A signature that text or ids
could begin with by chance counts only beside the format's suffix.
"""

import re
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from tokenmill.errors import DataError

HEAD_BYTES = 512  # enough for every signature


@dataclass(frozen=True)
class Format:
    key: str
    what: str  # completes "FILE is ..."
    way_out: str
    # Who reads it: `build` as documents, `open_tokens`, or nobody. "compressed" may hold anything,
    # and "stand-in" is what a failed download leaves.
    role: Literal["documents", "tokens", "compressed", "stand-in", "foreign"] = "foreign"
    magic: bytes | None = None  # a regular expression for the first bytes
    suffixes: tuple[str, ...] = ()  # these name the format whatever the first bytes are

    def error(self, where: str) -> DataError:
        return DataError(f"{where} is {self.what}. {self.way_out}")


def _int32(*numbers: int) -> bytes:
    return b"|".join(re.escape(struct.pack("<i", number)) for number in numbers)


_BUILD = "Turn it into token files with `tokenmill build`."
_UNPACK = "Unpack it if it holds token ids; if it holds text, give it to `tokenmill build`."
_AS_IDS = "Give it to `tokenmill build` without any text, or open it with `open_tokens`."
_EXTRACT = "Extract its text first, and save that as text files or JSON lines."


def _convert(how: str) -> str:
    return f"Load it with {how}, and save its text as JSON lines or Parquet, or its ids as .npy."


LFS_POINTER = Format(
    "lfs",
    "a Git LFS pointer, not the data",
    "Fetch the data with `git lfs pull`.",
    "stand-in",
    rb"version https://git-lfs",
)
PAGE = Format(
    "page",
    "an HTML or XML web page, such as a server's error message, saved in place of the data",
    "Fetch it again.",
    "stand-in",
    rb"\s*(?i:<!doctype html|<html|<\?xml[^>]*>\s*<Error>)",
)
WARC = Format("warc", "a WARC or WET file", _BUILD, "documents", rb"WARC/[01]\.\d+\r?\n")
_MDS = Format(
    "mds",
    "in MosaicML Streaming's MDS format",
    _convert("`streaming.LocalDataset`"),
    suffixes=(".mds",),
)
_LANCE = Format("lance", "in the Lance format", _convert("`lance.dataset`"), suffixes=(".lance",))

FORMATS = (
    LFS_POINTER,
    PAGE,
    Format("gzip", "compressed with gzip", _UNPACK, "compressed", rb"\x1f\x8b\x08"),
    Format(
        "zstd",
        "compressed with zstd",
        _UNPACK,
        "compressed",
        rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # the second is a skippable frame
    ),
    Format("xz", "compressed with xz", _UNPACK, "compressed", rb"\xfd7zXZ"),
    Format("bz2", "compressed with bz2", _UNPACK, "compressed", rb"BZh[1-9](?:1AY&SY|\x17rE8P)"),
    Format("parquet", "a Parquet file", _BUILD, "documents", rb"PAR1\x15"),
    Format("arrow", "an Arrow file", _BUILD, "documents", rb"ARROW1\0\0|\xff{4}..\0\0\x10\0\0\0"),
    Format("orc", "an ORC file", _BUILD, "documents", rb"ORC.{0,15}[\x00-\x08]", (".orc",)),
    WARC,
    Format("arc", "an ARC archive of raw web pages", _EXTRACT, magic=rb"filedesc://"),
    Format("zim", "a ZIM archive", _convert("`libzim`"), magic=rb"ZIM\x04"),
    Format("npy", "a NumPy array", _AS_IDS, "tokens", rb"\x93NUMPY"),
    Format("llm.c", "an llm.c file of token ids", _AS_IDS, "tokens", _int32(20240520, 20240801)),
    Format("idx", "a Megatron index", "Name the .bin that it describes.", magic=rb"MMIDIDX\0"),
    Format(
        "binpack",
        "a BINPACK file of features",
        "Read it with loaders/binpack or tokenmill.sparse.",
        magic=rb"BINPACK\0",
    ),
    Format(
        "stockfish",
        "a Stockfish .binpack, which is not supported",
        "Use nnue-pytorch's own data loader.",
        magic=rb"BINP...\0",
    ),
    Format(
        "lit-gpt",
        "a lit-gpt packed dataset, which is not supported",
        "Build from its text instead.",
        magic=rb"LITPKDS",
    ),
    Format(
        "llm.c model",
        "an llm.c checkpoint, tokenizer or multiple-choice benchmark, not a run of token ids",
        "Name the files of the corpus instead.",
        magic=_int32(20240326, 20240328, 20240522),
    ),
    Format(
        "pickle",
        "a pickle or a PyTorch file, which could run code, so it is never opened",
        "If you trust it, load it yourself, and save its text as JSON lines or its ids as .npy.",
        magic=rb"\x80[\x04\x05]\x95....\0\0\0\0|\x80[\x02\x03][\]}]q\0",
        suffixes=(".pkl", ".pickle", ".pt", ".pth", ".joblib", ".ckpt"),
    ),
    Format("npz", "a NumPy .npz archive", "Unzip it, and name the .npy file.", suffixes=(".npz",)),
    Format(
        "spreadsheet",
        "a spreadsheet",
        "Save the sheet as CSV in UTF-8.",
        suffixes=(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    ),
    Format(
        "office",
        "a word processor's file or an e-book",
        _EXTRACT,
        magic=rb"\xd0\xcf\x11\xe0\xa1\xb1|\{\\rtf1",
        suffixes=(".docx", ".pptx", ".odt", ".epub", ".mobi"),
    ),
    Format("pdf", "a PDF file", _EXTRACT, magic=rb"%PDF-\d"),
    Format("zip", "a zip archive", "Unpack it first.", magic=rb"PK\x03\x04|PK\x05\x06"),
    Format("7z", "a 7z archive", "Unpack it first.", magic=rb"7z\xbc\xaf"),
    Format("rar", "a RAR archive", "Unpack it first.", magic=rb"Rar!\x1a\x07"),
    Format(
        "tar",
        "a tar archive, such as a WebDataset shard",
        "Unpack it first, and name the members that hold the text, such as 'FOLDER/**/*.txt'.",
        magic=rb"[^\0].{256}ustar(?:\x0000|  \0)",
    ),
    Format("lz4", "compressed with lz4", "Unpack it first.", magic=rb"\x04\x22\x4d\x18"),
    Format("brotli", "compressed with Brotli", "Unpack it first.", suffixes=(".br",)),
    Format("lzma", "compressed with LZMA", "Unpack it first.", suffixes=(".lzma", ".lz")),
    Format("snappy", "compressed with Snappy", "Unpack it first.", suffixes=(".snappy", ".sz")),
    _MDS,
    _LANCE,
    Format("hdf5", "an HDF5 file", _convert("`h5py`"), magic=rb"\x89HDF\r\n", suffixes=(".h5",)),
    Format("sqlite", "an SQLite database", _convert("`sqlite3`"), magic=rb"SQLite format 3\0"),
    Format("duckdb", "a DuckDB database", _convert("`duckdb`"), magic=rb".{8}DUCK.\0\0\0"),
    Format("lmdb", "an LMDB database", _convert("`lmdb`"), magic=rb"\0{8}.{8}\xde\xc0\xef\xbe"),
    Format("avro", "an Avro file", _convert("`fastavro`"), magic=rb"Obj\x01", suffixes=(".avro",)),
    Format("vortex", "a Vortex file", _convert("`vortex`"), suffixes=(".vortex",)),
    Format("bson", "a BSON dump", _convert("`bson`"), suffixes=(".bson",)),
    Format("r", "an R data file", _convert("`pyreadr`"), suffixes=(".rds", ".rdata", ".rda")),
    Format("msgpack", "a MessagePack file", _convert("`msgpack`"), suffixes=(".msgpack",)),
    Format(
        "tfrecord",
        "a TFRecord file",
        _convert("`tf.data.TFRecordDataset`"),
        suffixes=(".tfrecord", ".tfrecords", ".tfrec"),
    ),
    Format(
        "array_record",
        "an ArrayRecord file",
        _convert("`array_record`"),
        suffixes=(".array_record", ".arrayrecord"),
    ),
    Format(
        "safetensors",
        "a safetensors file",
        "If it holds token ids, load it with `safetensors` and save them as .npy.",
        magic=rb'....\0\0\0\0\{"[ -~]+":\s?\{"',
        suffixes=(".safetensors",),
    ),
    Format("gguf", "a GGUF model", "Name the files of the corpus instead.", magic=rb"GGUF.\0\0\0"),
    Format(
        "media",
        "an image or a recording",
        "Name the files that hold the text instead.",
        magic=rb"\x89PNG\r\n|\xff\xd8\xff...(?:JFIF|Exif)|GIF8[79]a|RIFF....(?:WAVE|WEBP)"
        rb"|fLaC\0|OggS\0|ID3[\x02-\x04]\0\0|\0\0\0.ftyp",
    ),
)

_MAGICS = [(re.compile(known.magic, re.DOTALL), known) for known in FORMATS if known.magic]
# Most files have no signature, and one match tells that several times as fast as trying each.
_ANY_MAGIC = re.compile(b"|".join(magic.pattern for magic, _ in _MAGICS), re.DOTALL)
_BY_SUFFIX = {suffix: known for known in FORMATS for suffix in known.suffixes}
# What may follow the suffix: TensorFlow's shard numbers, and compression.
_AFTER_SUFFIX = re.compile(r"(-\d+(-of-\d+)?)?(\.(gz|gzip|zst|zstd|xz|bz2))?$")
_FOLDER_FORMAT = re.compile(r"\.(mds|lance)", re.IGNORECASE)  # spares most names a full look-up


def refuse_lfs_pointer(where: str, head: bytes) -> None:
    """Refuse the file called `where` if its first bytes, `head`, are a Git LFS pointer."""
    if by_content(head) is LFS_POINTER:
        raise LFS_POINTER.error(where)


def is_plain_text(head: bytes) -> bool:
    """Tell whether a file begins as UTF-8 prose does, which token ids hardly can."""
    text = head[:1024].decode(errors="replace")[:-1]  # the last character may be cut
    return "\ufffd" not in text and "".join(text.split()).isprintable()


def by_content(head: bytes) -> Format | None:
    if not _ANY_MAGIC.match(head):
        return None
    return next(known for magic, known in _MAGICS if magic.match(head))


def by_name(name: str) -> Format | None:
    name = _AFTER_SUFFIX.sub("", name.rpartition("/")[2].lower(), count=1)
    return _BY_SUFFIX.get(name[name.rfind(".") :])


def recognise(name: str, head: bytes) -> Format | None:
    """Find a file's format. Its suffix outranks a mere wrapper: an .npz is a zip archive too."""
    found = by_content(head)
    if found and found.role != "compressed" and found.key != "zip":
        return found
    return by_name(name) or found


def recognise_folder(names: Iterable[str]) -> Format | None:
    """Find the format of a folder as a whole, from the names of the files under it."""
    likely = (name for name in names if _FOLDER_FORMAT.search(name))
    return next((known for known in map(by_name, likely) if known in (_MDS, _LANCE)), None)
