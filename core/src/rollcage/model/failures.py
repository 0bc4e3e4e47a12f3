"""Reading a provider's failure: is it an overflow, is it worth a retry, will every call meet it?"""

import math
import re
import time
from collections.abc import Mapping
from typing import Any

from rollcage.errors import ContextOverflow, ProviderError
from rollcage.records.codec import loads

_OVERFLOW = re.compile(
    r"context[_ ]length[_ ]exceeded|maximum context length|prompt is too long|exceed_context_size"
    r"|exceeds? (the )?(available |model's |maximum )*context (size|window|limit|length)"
    r"|longer than the (model's context length|maximum model length)|context length is only"
    r"|input token count.{0,40}exceeds|input is too long",
    re.I,
)
# In the words of vLLM, SGLang, OpenAI, Anthropic and llama.cpp.
_WINDOW = re.compile(
    r'context length (?:is|of) (?:only )?(\d+)|> (\d+) maximum|\d \+ \d+ > (\d+)|"n_ctx": ?(\d+)', re.I
)
_PROMPT = re.compile(
    r"(\d+) (?:tokens )?(?:in the messages|from the input|of text input)|request has (\d+) input tokens"
    r"|prompt contains (\d+) input|You passed (\d+) input|(\d+) \+ \d+ > \d|(\d+) tokens > \d"
    r'|resulted in (\d+) tokens|"n_prompt_tokens": ?(\d+)',
    re.I,
)
_PROMPT_AT_LEAST = re.compile(r"prompt contains at least (\d+) input tokens")
_MOST_OUTPUT = re.compile(r"supports at most (\d+) completion tokens|max_tokens: \d+ > (\d+), which is")
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance is too low", re.I)


def excerpt(text: str) -> str:
    """The provider's own message if the body is the usual JSON, or else the body's start."""
    try:
        found: Any = loads(text)
    except ValueError:
        found = None
    for key in ("error", "message", "detail"):
        if isinstance(found, dict) and found.get(key):
            found = found[key]
    return " ".join((found if isinstance(found, str) else text)[:600].split()) or "(an empty body)"


def from_status(status: int, text: str, headers: Mapping[str, str], where: str) -> ProviderError:
    message = f"HTTP {status} from {where}: {excerpt(text)}"
    if status == 400 and (most := _number(_MOST_OUTPUT, text)):
        return ContextOverflow(message, window=most, prompt=0)  # which has the call sent again with that
    if status != 429 and (overflow := as_overflow(text, message)) and (status < 500 or overflow.window):
        return overflow
    wait = retry_after(headers)
    if wait is not None:
        message += f" (retry after {wait:.0f} s)"
    fatal = status in (401, 402, 403, 404, 405) or 300 <= status < 400 or bool(_NO_CREDIT.search(text))
    retryable = not fatal and (status in (408, 409, 425, 429) or status >= 500)
    return ProviderError(message, status=status, retry_after=wait, retryable=retryable, fatal=fatal)


def as_overflow(text: str, message: str) -> ContextOverflow | None:
    if not _OVERFLOW.search(text[:600]):  # Further in, a server may be quoting the request.
        return None
    window, prompt = _number(_WINDOW, text), _number(_PROMPT, text)
    if window and (least := _number(_PROMPT_AT_LEAST, text)):
        # vLLM stopped counting. Claiming half of the rest makes the retries close in on what fits.
        prompt = least + (window - least) // 2
    return ContextOverflow(message, window=window, prompt=prompt)


def retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if (value := headers.get(name)) is None:
            continue
        try:
            seconds = float(value) * unit
        except ValueError:
            from email.utils import mktime_tz, parsedate_tz

            date = parsedate_tz(value)
            seconds = mktime_tz(date) - time.time() if date and 0 < date[0] < 10_000 else math.nan
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    return None


def _number(pattern: re.Pattern[str], text: str) -> int | None:
    match = pattern.search(text)
    return int(match[match.lastindex or 0][:12]) if match else None
