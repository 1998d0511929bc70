"""Refuse to join, mix or compare ids that come from different tokenizers."""

from collections.abc import Iterable

from tokenmill.errors import UsageError
from tokenmill.formats.protocol import TokenInfo


def refuse_mixed_tokenizers(named: Iterable[tuple[str, TokenInfo]]) -> None:
    """Raise a `UsageError` if what two sequences state shows that their tokenizers differ.

    Each comes with its name for the message. If all state the hash of a tokenizer, that decides.
    Other tools' files state none, but their vocabulary size or EOS may still give them away.
    """
    named = list(named)
    are_hashed = all(info.tokenizer for _, info in named)
    for fact in ("tokenizer",) if are_hashed else ("tokenizer", "vocab_size", "eos_id"):
        seen = {getattr(info, fact): name for name, info in named}
        seen.pop(None, None)
        if len(seen) > 1:
            (first, one), (second, other), *_ = seen.items()
            raise UsageError(
                f"{one} and {other} come from different tokenizers ({fact} {first} against "
                f"{second}), so one id would stand for two things. Make them with one tokenizer."
            )
