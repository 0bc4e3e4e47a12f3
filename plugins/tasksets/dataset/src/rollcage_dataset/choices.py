"""Which of the lettered choices a reply makes."""

import re
import string
from collections.abc import Sequence

from rollcage_dataset.answers import ending, normal, without_styles

_LABEL = r"(?i:(?:option|choice|letter) )?"
_ALONE = re.compile(rf"[\W_]*+{_LABEL}\(?([A-Za-z])[\W_]*+")
_LONE_LINE = re.compile(rf"[#> (\[]*+{_LABEL}\(?([A-Z])[)\].]*+")
_LISTED = re.compile(
    r"^[#( ]*+(?:([A-Z])(?:\)|[.:](?!\S))|(?i:option|choice) \(?([A-Z])(?:[).:]|$| [-\u2013\u2014(]))", re.M
)
_LEAD = re.compile(
    r"(?:(?<!wrong )(?<!incorrect )(?<!other )"
    r"(?:answer|choice|(?:\bcorrect|right|best|final) (?:option|letter|one)) ?"
    r"(?:is\b|(?:would|should|must|will) be\b|[:=-])"
    r"|^[# ]*+(?:final |correct )?answer$"
    r"|(?:^|[.,] |\b(?:it|that|this|so) )(?:should|must) be\b"
    r"|\bI(?: would| will|'d|'ll)? (?:choose|pick|select|go with)\b"
    r")[\s:]*+",
    re.I | re.M,
)
_LETTER = re.compile(
    rf"[(\[\"']*+{_LABEL}\(?"
    r"((?![IA] [a-z]{2})[A-Z](?![\w']|[-.]\w)|A(?= (?:because|since|as|or|and)\b)|[a-z](?=[)\]]|\.(?!\w)|$))",
    re.M,
)
_SECOND_LETTER = re.compile(
    rf"\)? ?(?:(?:,? ?\bor|/) ?{_LABEL}\(?[A-Z]\b"
    rf"|(?:,|,? ?and|&) ?{_LABEL}\(?(?!I[' ][a-z]|A (?!and |or )[a-z])[A-Z]\b(?!\)? (?:is|was|does)))"
)
_ECHOED_LIST = re.compile(r"\(?A[).:].*\n\(?B[).:]")
_TEXT_ENDS = re.compile(r"[\"']?(?:$|[.!;](?!\w)|,? (?:because|since|as|which|i think|i believe)\b)")
_PRAISED = re.compile(
    r"(?:^|(?<!\b[A-Z]), |[.;:!] |(?i:\b(?:so|thus|therefore|hence|but|only|I think|I believe) ))"
    rf"(?i:answer )?{_LABEL}\(?([A-Z])\)? is (?:the )?(?:correct|right|best|answer)"
    r"(?: (?:answer|choice|option|one))?(?=[.,;:!]|$| (?:because|since|as|here)\b)",
    re.M,
)


def letter(given: str, choices: Sequence[str] = ()) -> str | None:
    """The choice that a reply makes, or None if it makes none, or several."""
    allowed = list(string.ascii_uppercase[: len(choices) or 26])
    text = _plain(ending(given))
    if (alone := _ALONE.fullmatch(text)) and alone[1].upper() in allowed:
        return alone[1].upper()
    # As written first, since choices such as 2*3 and 23 differ only in what looks like markup.
    for form in (_folded, lambda written: _folded(_plain(ending(written)))):
        texts = [form(choice) for choice in choices]
        if (whole := form(given)) and texts.count(whole) == 1:
            return allowed[texts.index(whole)]
    *before, last = text.split("\n")
    lone = _LONE_LINE.fullmatch(last)
    if lone and lone[1] in allowed and not (before and _LONE_LINE.fullmatch(before[-1])):
        return lone[1]
    for lead in reversed(list(_LEAD.finditer(text))):
        if named := _named(text[lead.end() : lead.end() + 1000], texts, allowed):
            return _only(named)
    praised = set(_PRAISED.findall(text)).intersection(allowed)
    return _only(praised or {"".join(found) for found in _LISTED.findall(text)}.intersection(allowed))


def _named(rest: str, texts: list[str], allowed: list[str]) -> set[str]:
    """The choices that the words after "the answer is" may mean. A hedge could mean any."""
    line = normal(rest.partition("\n")[0], ignore_case=True).lstrip("\"'")
    quoted = [
        text
        for text in texts
        if text
        and text.upper() not in allowed
        and line.startswith(text)
        and _TEXT_ENDS.match(line, len(text))
    ]
    if quoted:
        longest = max(quoted, key=len)
        return {name for name, text in zip(allowed, texts, strict=True) if text == longest}
    found = _LETTER.match(rest)
    if not found or found[1].upper() not in allowed or _ECHOED_LIST.match(rest):
        return set()
    return set(allowed) if _SECOND_LETTER.match(rest, found.end()) else {found[1].upper()}


def _only(letters: set[str]) -> str | None:
    return letters.pop() if len(letters) == 1 else None


def _plain(text: str) -> str:
    """Without Markdown emphasis, LaTeX dressing, blank lines or runs of spaces."""
    text = re.sub(r"\\[,;:! ]|\\q?quad\b|~", " ", without_styles(text))
    text = re.sub(r"\\[()\[\]]|[*_$`]", "", text).replace("\u2019", "'")
    return "\n".join(" ".join(words) for line in text.splitlines() if (words := line.split()))


def _folded(text: str) -> str:
    return normal(text, ignore_case=True).rstrip(".")
