"""Learn from a template which text opens the assistant's turn, and which token closes it.

The template renders a few made-up conversations whose contents are marks. What stands between two
marks is the template's own text: the end of one turn, then the header of the next.
"""

import contextlib
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from tokenmill.errors import ConversationError, UsageError
from tokenmill.tokenizer.chat.conversation import ASSISTANT, REASONING, Conversation, Message
from tokenmill.tokenizer.chat.dialect import CALL_ID, FUNCTION, TOOLS, Dialect, call_message

MARK = re.compile(r"Qz(\d+)zQ")  # letters and digits, which no template escapes

_TAG = r"<[^<>\s]+>|\[/?[A-Z_]+\]"
Atoms = list[str]  # text in pieces that are never cut: added tokens, tags, words and characters


def mark(number: int) -> str:
    return f"Qz{number}zQ"


@dataclass(frozen=True)
class Markers:
    headers: frozenset[str]  # the assistant speaks after any of these
    ends: frozenset[str]  # tokens that end its turn
    pauses: tuple[str, ...]  # tokens after which it goes on under a new header, as after reasoning
    end: str  # the token to add to an answer that the template leaves open
    call_end: str  # the same for a tool call
    openers: frozenset[str]  # tokens that begin another's turn, straight after a call left open


def learn_markers(dialect: Dialect, added_tokens: Collection[str]) -> Markers:
    try:
        return _Probe(dialect, added_tokens).markers()
    except ConversationError as problem:
        raise UsageError(
            f"{dialect.template.name} does not show where the assistant's turns are. On a plain "
            f"conversation, {problem}. Give another as --chat-template, or make the ids and "
            "`labels` yourself and give those to `tokenmill build`."
        ) from None


def alternatives(strings: Iterable[str]) -> str:
    """Make a regular expression that matches any of `strings`, the longest first."""
    return "|".join(map(re.escape, sorted(strings, key=lambda text: (-len(text), text)))) or "(?!)"


class _Probe:
    def __init__(self, dialect: Dialect, added: Collection[str]) -> None:
        self._dialect = dialect
        token = f"{alternatives(token for token in added if token.strip())}|{_TAG}"
        self._is_token = re.compile(token).fullmatch
        self._atoms = re.compile(rf"{token}|[^\W_]+|.", re.DOTALL).findall

    def markers(self) -> Markers:
        _, first, answered, second, tail = self._gaps("user", ASSISTANT, "user", ASSISTANT)
        header = self._header([first, second], answered)
        usual = "".join(header)
        tail = self._before(usual, tail)
        # Command R always ends with a turn of its own, whose first token is no part of the answer.
        if (second := self._tokens(first)[1:2]) and second[0] in self._tokens(tail)[1:-1]:
            tail = tail[: tail.index(second[0])]
        between = self._tokens(_shared(answered, tail))[-1:] or self._tokens(answered)[:1]
        if not between:
            raise ConversationError("no token ends the assistant's turn")
        ends = {*between, *([] if between[0] in tail else self._tokens(tail)[:1])}
        is_closed = bool(ends & set(tail))  # if not, a turn ends with the next one's first token
        headers, pauses, openers = {usual}, set(), set()
        end = call_end = between[0]

        # A template may refuse or leave out any of these kinds of message.
        with contextlib.suppress(ConversationError):
            called = self._before(usual, self._gaps("user", "call")[-1])
            *_, awaiting, resumed, _ = self._gaps("user", "call", "tool", ASSISTANT)
            if not ends & set(awaiting):
                following = self._tokens(awaiting[len(_shared(awaiting, called)) :])[:1]
                opener = self._tokens(answered[answered.index(end) + 1 :])[:1]
                if is_closed and opener and self._tokens(awaiting)[:1] == opener:
                    openers.update(opener)
                else:
                    own = self._tokens(called)[-1:] if is_closed else following
                    ends.update(own)
                    call_end = own[0] if own else end
            if usual not in "".join(resumed):
                again = self._gaps("user", "call", "tool", "call")[-2]
                headers.update(map(self._after_ids, [resumed, _shared(resumed, again)]))
        with contextlib.suppress(ConversationError):
            thought = "".join(self._gaps("user", "reasoning", "its answer")[2])
            if usual in thought:
                pauses.update(self._tokens(self._atoms(thought.partition(usual)[0]))[-1:])
        with contextlib.suppress(ConversationError):
            if not is_closed:
                ends.update(self._tokens(self._gaps("user", ASSISTANT, "system")[2])[:1])
        found = frozenset(headers - {""}), frozenset(ends), tuple(pauses)
        return Markers(*found, end, call_end, frozenset(openers))

    def _before(self, header: str, tail: Atoms) -> Atoms:
        """Cut off the header with which some templates always end, to ask for another answer."""
        before, found, _ = "".join(tail).rpartition(header)
        return self._atoms(before) if found else tail

    def _after_ids(self, gap: Atoms) -> str:
        """Keep the part of a header that is the same in every row: a result may end with its id."""
        if CALL_ID in gap or FUNCTION in gap:
            gap = gap[max(i for i, atom in enumerate(gap) if atom in (CALL_ID, FUNCTION)) + 1 :]
            gap = gap[next((i for i, atom in enumerate(gap) if self._is_token(atom)), 0) :]
        return "".join(gap)

    def _header(self, openings: list[Atoms], answered: Atoms) -> Atoms:
        """Find the text that comes before every kind of answer, less the end of the question."""
        asked, prompted = self._gaps("user")[-1], self._gaps("user", prompt=True)[-1]
        if len(_shared(prompted, openings[0])) > len(_shared(asked, openings[0])):
            openings.append(prompted)
        for kinds in (["reasoning", "its answer"], ["call"]):
            with contextlib.suppress(ConversationError):
                openings.append(self._gaps("user", *kinds)[1])
        opening = _shared(*openings)
        # The user's turn may end as the assistant's does. And some templates have no header for
        # the assistant, who speaks as soon as the user's turn ends.
        common_end = [token for token in self._tokens(opening)[:1] if token in answered]
        for skipped in (
            len(_shared(opening, asked)),
            *(opening.index(t) + 1 for t in common_end),
            0,
        ):
            if "".join(opening[skipped:]).strip():
                return opening[skipped:]
        raise ConversationError("nothing stands between a question and its answer")

    def _tokens(self, atoms: Atoms) -> Atoms:
        return [atom for atom in atoms if self._is_token(atom)]

    def _gaps(self, *kinds: str, prompt: bool = False) -> list[Atoms]:
        """Render messages of these kinds, and return the template's text before and after each.

        "reasoning" and "its answer" are two places in one message.
        """
        messages = [self._message(*given) for given in enumerate(kinds) if given[1] != "its answer"]
        text = self._dialect.render(
            Conversation(messages, TOOLS if "call" in kinds else None), prompt
        )
        places: dict[int, list[re.Match[str]]] = {}
        for found in MARK.finditer(text):
            places.setdefault(int(found[1]), []).append(found)
        if list(places) != list(range(len(kinds))):
            raise ConversationError("it leaves out a message, or changes their order")
        starts = [0, *(found[-1].end() for found in places.values())]
        stops = [*(found[0].start() for found in places.values()), len(text)]
        return [self._atoms(text[start:stop]) for start, stop in zip(starts, stops, strict=True)]

    def _message(self, number: int, kind: str) -> Message:
        if kind == "call":
            return call_message(mark(number))
        if kind == "reasoning":
            return {"role": ASSISTANT, "content": mark(number + 1), REASONING: mark(number)}
        links = {"name": FUNCTION, "tool_call_id": CALL_ID} if kind == "tool" else {}
        return {"role": kind, "content": mark(number), **links}


def _shared(*texts: Sequence[str]) -> Atoms:
    """Return the atoms that all of `texts` begin with."""
    size = min(map(len, texts))
    differing = (i for i in range(size) if len({text[i] for text in texts}) > 1)
    return list(texts[0][: next(differing, size)])
