"""Finding the answer in a reply or in a worked solution."""

import json
import re
import unicodedata
from typing import Any

_ENDING_CHARS = 10_000
_STYLE = re.compile(r"\\(?:text(?:bf|it|rm|tt)?|math(?:bf|it|rm|sf)|boldsymbol|mbox) ?\{([^{}]*+)\}")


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


def ending(reply: str) -> str:
    """As much of a reply as is searched for a number, a choice or a formula."""
    return reply[-_ENDING_CHARS:]


def without_styles(text: str) -> str:
    """`\\textbf{B}` becomes `B`, up to three commands deep."""
    for _ in range(3):
        text = _STYLE.sub(r"\1", text)
    return text


def normal(text: str, *, ignore_case: bool) -> str:
    text = " ".join(unicodedata.normalize("NFC", text).split())
    return text.casefold() if ignore_case else text
