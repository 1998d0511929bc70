"""Convert a SentencePiece model to a `tokenizers` pipeline.

`transformers` derives the merges. Its pipelines assume the settings of one model family each, so
the steps around the model come from the file's own normalizer settings.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from tokenmill.errors import UsageError
from tokenmill.tokenizer.importing import import_transformers
from tokenmill.tokenizer.original import Conversion

_NEVER = -1e4  # a Unigram score below that of any other way to spell a piece


@dataclass(frozen=True)
class SentencePieceModel:
    data: bytes = field(repr=False)
    binding: bool = True
    library: str = "SentencePiece"

    def encode(self, texts: Sequence[str], converted: Tokenizer) -> list[list[int]]:
        from sentencepiece import SentencePieceProcessor

        processor = SentencePieceProcessor(model_proto=self.data)
        rows: list[list[int]] = [processor.encode(text) for text in texts]
        if self.binding:
            return rows
        # A model's class may number the pieces in its own way, as XLM-R's does.
        return [[converted.token_to_id(processor.id_to_piece(i)) for i in row] for row in rows]


def parse_model(data: bytes) -> Any | None:
    """Parse `data` as a SentencePiece model, or return None if it is not one."""
    from google.protobuf.message import DecodeError
    from sentencepiece import sentencepiece_model_pb2

    try:
        model = sentencepiece_model_pb2.ModelProto.FromString(data)
    except DecodeError:
        return None
    # The settings follow the pieces, so a file that was cut short lacks them.
    return model if model.pieces and model.HasField("normalizer_spec") else None


def convert_model(name: str, model: Any) -> Conversion:
    settings, kinds = model.trainer_spec, model.SentencePiece
    if settings.model_type not in (settings.BPE, settings.UNIGRAM):
        raise UsageError(
            f"{name} is a SentencePiece model of words or characters; only BPE and Unigram can be "
            "converted. Tokenise with SentencePiece, and give the ids to `tokenmill build`."
        )
    is_unigram = settings.model_type == settings.UNIGRAM
    tokenizer = _unigram(model) if is_unigram else _bpe(model)
    steps = _normalizers(model.normalizer_spec)
    if is_unigram and not any("▁" in p.piece[1:] for p in model.pieces):
        # No piece spans two words, so each word can go alone, and a long document can be cut.
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    else:
        steps.append(normalizers.Replace(" ", "▁"))
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", left=int(model.normalizer_spec.add_dummy_prefix)),
        ]
    )
    special = [p.piece for p in model.pieces if p.type in (kinds.CONTROL, kinds.UNKNOWN)]
    tokenizer.add_special_tokens([AddedToken(piece, normalized=False) for piece in special])
    stated = {
        role: piece if piece in special else None
        for role, piece in (("eos_token", settings.eos_piece), ("bos_token", settings.bos_piece))
    }
    return Conversion(tokenizer, stated, SentencePieceModel(model.SerializeToString()))


def _bpe(model: Any) -> Tokenizer:
    import_transformers()
    from transformers.convert_slow_tokenizer import generate_merges

    kinds = model.SentencePiece
    vocab = {piece.piece: i for i, piece in enumerate(model.pieces)}
    scores = {piece.piece: piece.score for piece in model.pieces if piece.type == kinds.NORMAL}
    merges = generate_merges({piece: vocab[piece] for piece in scores}, scores)
    whole = [piece.piece for piece in model.pieces if piece.type == kinds.USER_DEFINED]
    tokenizer = Tokenizer(
        models.BPE(
            vocab,
            merges,
            unk_token=model.trainer_spec.unk_piece,
            fuse_unk=True,
            byte_fallback=model.trainer_spec.byte_fallback,
            ignore_merges=bool(whole),
        )
    )
    if whole:  # as added tokens, each would be followed by a space that the text does not have
        longest_first = "|".join(map(re.escape, sorted(whole, key=len, reverse=True)))
        tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(longest_first), "isolated")
    return tokenizer


def _unigram(model: Any) -> Tokenizer:
    kinds = model.SentencePiece
    in_text = (kinds.NORMAL, kinds.USER_DEFINED)
    vocab = [(p.piece, p.score if p.type in in_text else _NEVER) for p in model.pieces]
    settings = model.trainer_spec
    return Tokenizer(models.Unigram(vocab, settings.unk_id, settings.byte_fallback))


def _normalizers(settings: Any) -> list[Any]:
    steps = []
    if settings.precompiled_charsmap:
        steps.append(normalizers.Precompiled(settings.precompiled_charsmap))
    if settings.remove_extra_whitespaces:
        steps.append(normalizers.Replace(Regex(" {2,}"), " "))
        steps.append(normalizers.Replace(Regex(r"\A | \z"), ""))
    if settings.add_dummy_prefix:
        steps.append(normalizers.Prepend("▁"))
    return steps
