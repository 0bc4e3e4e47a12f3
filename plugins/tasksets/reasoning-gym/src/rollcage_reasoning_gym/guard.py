"""Keeps a reply from running as code in the scorers that pass it to `eval` or to SymPy's parser."""

import ast
import keyword
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

_EVALUATING = (
    "algorithmic.binary_matrix",
    "algorithmic.spiral_matrix",
    "algorithmic.string_insertion",
    "games.n_queens",
)
# With no quote, underscore or lone dot, a text can make no string and reach no attribute.
_TOKEN = re.compile(r"(?P<name>[A-Za-z][A-Za-z0-9]*)|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[-+*/^%!(),\s]")
_MATHS = re.compile(
    r"a?(sin|cos|tan|cot|sec|csc)h?|atan2|exp|log|ln|sqrt|cbrt|root|[aA]bs|sign|floor|ceiling|factorial"
    r"|Rational|Integer|Float|pi|E|I"
)


@contextmanager
def reading_as_data() -> Iterator[None]:
    """It changes modules, so use it only in a forked process. A refused reply is one that does not parse."""
    from sympy.parsing import sympy_parser

    to_code = sympy_parser.stringify_expr

    def checked(text: str, local_names: Any, global_names: Any, transformations: Any) -> Any:
        if not _is_formula(text, global_names):
            raise SyntaxError("not a formula")
        return to_code(text, local_names, global_names, transformations)

    with ExitStack() as stack:
        for module in _EVALUATING:
            stack.enter_context(patch(f"reasoning_gym.{module}.eval", ast.literal_eval, create=True))
        stack.enter_context(patch.object(sympy_parser, "stringify_expr", checked))
        yield


def _is_formula(text: str, defined: dict[str, Any]) -> bool:
    """SymPy makes a symbol of a name that it does not define, so any such name is harmless."""
    names = {token["name"] for token in _TOKEN.finditer(text) if token["name"]}
    known = {name for name in names if name in defined or keyword.iskeyword(name)}
    return not _TOKEN.sub("", text) and all(map(_MATHS.fullmatch, known))
