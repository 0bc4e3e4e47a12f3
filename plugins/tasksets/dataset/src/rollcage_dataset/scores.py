"""Finding the answer in a reply, and comparing it with the expected one."""

import json
import re
import string
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any

_NUMBER = re.compile(
    r"(?P<sign>(?<![\w)])-)?[$€£]?(?:\\[dt]?frac\{(?P<top>-?\d+)\}\{(?P<bottom>\d+)\}"
    r"|(?P<digits>\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|(?<![\w.])\.\d+)"
    r"(?:[eE](?P<exponent>[-+]?\d{1,3})(?!\d))?(?:/(?P<over>\d+))?)"
)
_ALONE = re.compile(r"[\W_]*([A-Za-z])[\W_]*")
_DECLARED = re.compile(
    r"(?i:answer|choice)[*_]*\s*(?:is|would be|:|=|-)[\s:*_$(\[]*(?i:option\s+)?"
    r"((?!(?:I|A) [a-z]{2})[A-Z](?![\w'])|A(?= (?:because|since|as)\b)|[a-z](?=[).*\]]|\s*$))"
    r"(?!\)?\s*(?:,|/|or|and)\s*\(?[A-Z]\b)"
)
_LISTED = re.compile(r"^[\s*_(]*([A-Z])[).:](?=[\s*_]|$)", re.M)


def marked_answer(reply: str) -> str | None:
    """What the last <answer> tag or \\boxed{} holds. In a tag, a box narrows it further."""
    tagged = None
    tags = list(re.finditer(r"<(/?)answer>", reply, re.I))
    for opening, closing in zip(tags, tags[1:], strict=False):  # noqa: RUF007
        if closing[1] and not opening[1]:
            tagged = reply[opening.end() : closing.start()]
    boxed = _boxed(reply if tagged is None else tagged)
    found = tagged if boxed is None else boxed
    return None if found is None else found.strip()


def final_answer(reply: str) -> str:
    """The marked answer, or else the reply. What it thought aloud in <think> does not count."""
    if "</think>" in reply:
        reply = reply.rpartition("</think>")[2]
    elif reply.lstrip().startswith("<think>"):
        return ""
    found = marked_answer(reply)
    return reply.strip() if found is None else found


def _boxed(text: str) -> str | None:
    if (start := text.rfind("\\boxed{")) < 0:
        return None
    start, depth = start + len("\\boxed{"), 1
    for brace in re.compile(r"\\[{}]|[{}]").finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            inside = text[start : brace.start()]
            plain = re.fullmatch(r"\s*\\(?:text|textbf|mathrm)\{([^{}]*)\}\s*", inside)
            return plain[1] if plain else inside
    return None


def expected_texts(answer: Any) -> list[str]:
    """Each accepted answer as text. A worked solution is cut down to its marked or `#### ` answer."""
    texts = []
    for item in answer if isinstance(answer, list) else [answer]:
        if isinstance(item, str):
            marked = marked_answer(item)
            texts.append(marked if marked is not None else item.rpartition("\n#### ")[2].strip())
        elif isinstance(item, float) and item.is_integer():  # as a data frame saves whole numbers
            texts.append(str(int(item)))
        elif item is not None and item == item:  # NaN is a data frame's empty cell.
            texts.append(json.dumps(item, ensure_ascii=False) if isinstance(item, list | dict) else str(item))
    return [text for text in texts if text]


def exact(given: str, expected: str, *, ignore_case: bool) -> bool:
    return _normal(given, ignore_case) == _normal(expected, ignore_case)


def contains(given: str, expected: str, *, ignore_case: bool) -> bool:
    """Whole words and numbers only, so that 4 is in neither 14 nor 4.5, and "no" is not in "know"."""
    expected = _normal(expected, ignore_case)
    before = r"(?<!\d[.,])(?<!(?<!\w)-)" if expected[0].isdigit() else ""
    after = r"(?![.,]\d)" if expected[-1].isdigit() else ""
    # Chinese, Japanese and Thai put no spaces between words.
    word = r"[^\W_\u0e00-\u0e7f\u3000-\u9fff\uac00-\ud7af]"
    before += f"(?<!{word})" if re.match(word, expected[0]) else ""
    after += f"(?!{word})" if re.match(word, expected[-1]) else ""
    return re.search(before + re.escape(expected) + after, _normal(given, ignore_case)) is not None


def numbers(text: str) -> list[Fraction]:
    text = re.sub(r"(?<=\d)(?:\\[,!]|,\\!|\{,\}|[\u00a0\u202f\u2009])(?=\d{3})", ",", text)
    found = []
    for match in _NUMBER.finditer(text.replace("\u2212", "-").replace("\\$", "$")):
        with suppress(ZeroDivisionError, ValueError):  # The latter is for thousands of digits.
            value = Fraction(match["top"] or match["digits"].replace(",", ""))
            value *= Fraction(10) ** int(match["exponent"] or 0) / int(match["bottom"] or match["over"] or 1)
            found.append(-value if match["sign"] else value)
    return found


def number(given: str, expected: str, *, tolerance: float) -> bool:
    """Compares the last number. The tolerance is relative. By default whole numbers must be equal."""
    if not (found := numbers(given[-10_000:])):
        return False
    value, target = found[-1], numbers(expected)[0]
    if value.denominator == target.denominator == 1 and tolerance <= 1e-6:
        return value == target
    return abs(value - target) <= Fraction(tolerance) * abs(target)


def letter(given: str, choices: Sequence[str] = ()) -> str | None:
    """The choice that a reply makes, or None if it makes none, or several."""
    allowed = string.ascii_uppercase[: len(choices) or 26]
    if (alone := _ALONE.fullmatch(given[:200])) and alone[1].upper() in allowed and len(given) <= 200:
        return alone[1].upper()
    texts = [_normal(choice, True).rstrip(".") for choice in choices]
    if texts.count(text := _normal(given, True).rstrip(".")) == 1:
        return allowed[texts.index(text)]
    given = given[-10_000:]
    if declared := [found.upper() for found in _DECLARED.findall(given) if found.upper() in allowed]:
        return str(declared[-1])
    listed = {found for found in _LISTED.findall(given) if found in allowed}
    return listed.pop() if len(listed) == 1 else None


def math(given: str, expected: str, *, marked: bool) -> bool:
    """Run this only where it can be killed: a model can write an expression that never evaluates."""
    from math_verify import parse, verify

    gold = parse(f"\\boxed{{{expected.strip('$')}}}", parsing_timeout=None)
    answer = parse(f"\\boxed{{{given.strip('$')}}}" if marked else given, parsing_timeout=None)
    return bool(verify(gold, answer, timeout_seconds=None))


def _normal(text: str, ignore_case: bool) -> str:
    text = " ".join(unicodedata.normalize("NFC", text).split())
    return text.casefold() if ignore_case else text
