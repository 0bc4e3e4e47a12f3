"""Whether a reply is mathematically the expected answer."""

import re

from rollcage_dataset.answers import ending

_MAX_BARE_CHARS = 200
_DELIMITERS = (("**", "**"), ("`", "`"), ("$$", "$$"), ("$", "$"), ("\\(", "\\)"), ("\\[", "\\]"))
_DELIMITER = re.compile(r"(?<!\\)(?:\$|\\[(\[])")
_LEAD = re.compile(r"answer\** ?(?:is\b:?|:(?:\*\*(?=\s))?)", re.I)
# Two letters are more often a product, as in xy. Letters past Greek are another script's prose.
_WORD = re.compile(
    r"(?<![^\s*])(?!(?:sin|cos|tan|log|exp|sqrt)\b)"
    r"(?:[A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f']{3,}+|(?i:is|it|so|of|to|be|we|in|at|if|as|by))"
    r"(?=[\s.,:;!?]|\*\*|$)|(?=[^\W\d])[\u0400-\u1fff\u3000-\ud7af]"
)
_TEXT = re.compile(r"\\(?:text|mbox|mathrm)[a-z]{0,2}\{[^{}]*+\}")


def equivalent(given: str, expected: str, *, marked: bool) -> bool:
    """Run this only where it can be killed: a model can write an expression that never evaluates."""
    from math_verify import parse, verify

    expected = _undelimited(expected)
    if _undelimited(given).split() == expected.split() != []:
        return True
    # Outside a box or dollar signs, math-verify reads plain arithmetic only: 2\sqrt{3} would be 2.
    formula = _undelimited(given) if marked else _formula(given)
    gold = parse(f"\\boxed{{{expected}}}", parsing_timeout=None)
    answer = parse(f"\\boxed{{{formula}}}" if formula else given, parsing_timeout=None)
    return bool(verify(gold, answer, timeout_seconds=None))


def _formula(reply: str) -> str | None:
    """The short formula that is the whole reply, or follows "the answer is", or is LaTeX at its end."""
    reply = _TEXT.sub(lambda text: text[0].replace(" ", "~"), ending(reply))  # Its words are not prose.
    candidates = [reply, _LEAD.split(reply)[-1]]
    tail = _WORD.split(reply.rpartition("\n")[2])[-1].lstrip(":, ")
    if re.search(r"[\\^]", tail) and not _DELIMITER.search(reply):
        candidates.append(tail)
    for text in map(_undelimited, candidates):
        if len(text) <= _MAX_BARE_CHARS and not (
            "\n" in text or _WORD.search(text) or _DELIMITER.search(text)
        ):
            return text.replace("~", " ")
    return None


def _undelimited(text: str) -> str:
    text = _unpunctuated(text)
    for opening, closing in _DELIMITERS:
        inside = text[len(opening) : -len(closing)]
        if text.startswith(opening) and text.endswith(closing) and opening not in inside:
            text = _unpunctuated(inside)
    return text


def _unpunctuated(text: str) -> str:
    text = text.strip()
    return text if text.endswith(("\\right.", "..")) else text.removesuffix(".")
