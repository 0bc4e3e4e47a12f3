"""Reading the numbers in a text, without taking a piece of an expression for its value."""

import re
from fractions import Fraction

from rollcage_dataset.answers import ending, without_styles

_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")
_DASHES = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2013\u2212\uff0d", "-"))
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?<=\d)(?:\\[,!]|,\\!|\{,\}|[\u00a0\u202f\u2009])(?=\d{3})", ","),
        (r"\\[,;:! ]|\\(?:left|right)\b|[~\u00a0\u202f\u2009]", " "),
        (r"\\\$", "$"),
        (r"[ \t]+", " "),
        (r"\^\{? ?(?:\\circ|st|nd|rd|th)\b ?\}?", " "),
        (r"(?<=\d)(?:\*\*| \^ ?|\^ )(?=[-{\d])", "^"),
        (r"\\[dt]?frac ?(\d)(\d)", r"\\frac{\1}{\2}"),
        # A dash with a space after it is a minus sign only where it cannot be a bullet or punctuation.
        (r"(?<![^\n]) ?- (?=\S+ [^\W\d])|(?<=\n) ?- (?=.{0,200}\n ?- )", "• "),
        (r"(•.{0,200}\n) ?- ", r"\1• "),
        (r"((?:^|[\n=≈:(\[{]|(?<!\S)\$|\b(?:is|are|was|be|equals|gets?|gives))[ *]{0,3})- ", r"\1-"),
    ]
]

_GROUP = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]{0,50}+\}){0,50}+\}){0,100}+\}"
_ARGUMENT = rf"(?:{_GROUP}|\((?:[^()]|\([^()]{{0,50}}+\)){{0,100}}+\)|-?\d++(?:\.\d++)?|\\?[A-Za-z]++)"
_DECIMAL = r"\d++(?:\.\d++)?"
_WHOLE_POWER = r"\{[ ]?[-+]?\d{1,3}[ ]?\}|\([-+]?\d{1,3}\)|[-+]?\d{1,3}(?!\.?\d)"
_TIMES = r"(?:\\times|\\cdot|[x*\u00d7\u00b7\u22c5])"
_FUNCTIONS = r"(?:sqrt|log|ln|exp|sin|cos|tan)"
_TOKEN = re.compile(
    rf"""
    (?P<sign>(?<![\w)}}])-)?[$€£]?
    (?: (?:(?P<whole>\d++)\ ?)?\\[dt]?frac\{{(?P<top>-?{_DECIMAL})\}}\{{(?P<bottom>{_DECIMAL})\}}
      | (?P<base>\d{{1,9}}(?:\.\d{{1,9}})?)\^(?P<power>{_WHOLE_POWER})
      | (?P<digits>\d{{1,3}}(?:,\d{{3}})+(?!\d)(?:\.\d+)?|{_DECIMAL}|(?<![\w.])\.\d+)
        (?:(?:[eE]|\ ?{_TIMES}\ ?10\^)(?P<exponent>{_WHOLE_POWER}))?
        (?:\ ?/\ ?(?P<over>{_DECIMAL}))?
    )
    | (?P<symbolic>
        \\[dt]?(?:frac|binom){_GROUP}{_GROUP}
      | (?:\\(?:arc)?{_FUNCTIONS}(?![a-z])|(?<![a-z]){_FUNCTIONS}(?=[(_])|[√∛])
        (?:\[\w\]|[_^]{_ARGUMENT}){{0,2}}\ ?{_ARGUMENT}?
      | \\pi(?![a-z]) | π | (?<=\d)[\ *]?pi\b | \bpi(?=\ ?[*/]\ ?\d)
      | (?<![A-Za-z])[nxyz](?=\ ?[-+/]\ ?\d)
      | (?:(?<![A-Za-z])[enxyz]|(?<![^\W\d]))\^{_ARGUMENT}
    )
    | (?P<unit>(?<=[^\W\d_])(?:\^{_ARGUMENT}|_(?:{_GROUP}|\d++)))
    """,
    re.X,
)
_OPERATOR = re.compile(rf"[ )]*+(?:[-+/÷±]|\\div|\\pm|{_TIMES})[ (]*+")


def numbers(text: str) -> list[Fraction | None]:
    """Each number, or None for one that is part of something unread, such as a root or a sum."""
    text = without_styles(text).translate(_DASHES)
    text = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺]+", lambda raised: f"^{{{raised[0].translate(_SUPERSCRIPTS)}}}", text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    found: list[Fraction | None] = []
    end = 0
    for token in _TOKEN.finditer(text):
        if not token["unit"]:
            is_operand = found and _OPERATOR.fullmatch(text, end, token.start())
            found.append(None if token["symbolic"] or is_operand else _value(token))
            end = token.end()
    return found


def last_number(text: str) -> Fraction | None:
    found = numbers(ending(text))
    return found[-1] if found else None


def _value(token: re.Match[str]) -> Fraction | None:
    power, exponent = (int((token[name] or "1").strip("{}()")) for name in ("power", "exponent"))
    try:
        value = Fraction(token["top"] or token["base"] or token["digits"].replace(",", "")) ** power
        if token["exponent"]:
            value *= Fraction(10) ** exponent
        value = value / Fraction(token["bottom"] or token["over"] or 1) + int(token["whole"] or 0)
    except (ZeroDivisionError, ValueError):  # The latter is for thousands of digits.
        return None
    return -value if token["sign"] else value
