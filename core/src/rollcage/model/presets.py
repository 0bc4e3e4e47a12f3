"""Where the `http` client sends a request: the providers known by a prefix, and the rules for URLs."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from rollcage.model.dialects import ROUTES


class Preset(NamedTuple):
    base_url: str
    dialect: str
    key_variable: str
    url_variable: str


PRESETS = {
    "openai": Preset("https://api.openai.com/v1", "responses", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "anthropic": Preset("https://api.anthropic.com", "messages", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    "openrouter": Preset("https://openrouter.ai/api/v1", "chat", "OPENROUTER_API_KEY", "OPENROUTER_BASE_URL"),
}


def dialect_of(url: str) -> str | None:
    """The dialect whose route a URL ends in."""
    path = urlsplit(url).path.rstrip("/")
    return next((dialect for dialect, route in ROUTES.items() if path.endswith(f"/{route}")), None)


def endpoint_url(base_url: str, route: str) -> str:
    """The route under a base URL, with `/v1` added unless the path has a version or ends in a route."""
    url = urlsplit(base_url)
    path = url.path.rstrip("/")
    if named := dialect_of(base_url):
        path = path.removesuffix(f"/{ROUTES[named]}")
    elif not re.search(r"/v\d+((alpha|beta)\d*)?(/|$)", path):
        path += "/v1"
    return url._replace(netloc=url.netloc.rpartition("@")[2], path=f"{path}/{route}", fragment="").geturl()
