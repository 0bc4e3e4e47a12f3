"""Wikipedia, or another MediaWiki with the TextExtracts extension. An article's id is its title."""

import html
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import rollcage as rc
from rollcage_search.backend import Backend, BadQuery, Document
from rollcage_search.config import SearchConfig
from rollcage_search.wiki_api import WikiApi

MAX_QUERY_CHARS = 300
_TITLES_PER_REQUEST = 50


class Wikipedia(Backend):
    has_own_deadlines = True
    _api: WikiApi

    async def open(self, config: SearchConfig, run: rc.RunContext) -> None:
        self._api = WikiApi(config)
        await self._api.query(lambda reply: reply["general"], meta="siteinfo")

    async def search(self, query: str, count: int) -> list[Document]:
        if len(query) > MAX_QUERY_CHARS:
            raise BadQuery(f"a query may have {MAX_QUERY_CHARS} characters at most")
        return await self._api.query(
            _hits, list="search", srsearch=query, srlimit=str(count), srprop="snippet"
        )

    async def read(self, id: str) -> Document | None:
        if not (title := _title(id)):
            return None
        return await self._api.query(_article, titles=title, redirects="1", prop="extracts", explaintext="1")

    async def find(self, ids: Sequence[str]) -> dict[str, str]:
        titles = sorted(set(filter(None, map(_title, ids))))
        found: dict[str, str] = {}
        for start in range(0, len(titles), _TITLES_PER_REQUEST):
            batch = "|".join(titles[start : start + _TITLES_PER_REQUEST])
            found |= await self._api.query(_targets, titles=batch, redirects="1")
        return {id: found[_title(id)] for id in ids if _title(id) in found}

    async def close(self) -> None:
        if hasattr(self, "_api"):
            await self._api.close()


def _title(id: str) -> str:
    """Empty if no article could have it. The API would take `|` as the start of another title."""
    title = unicodedata.normalize("NFC", id).partition("#")[0].strip()
    return "" if re.search(r"[|\x00-\x1f]", title) or len(title.encode()) > 255 else title


def _hits(reply: Any) -> list[Document]:
    return [
        Document(hit["title"], html.unescape(re.sub(r"<[^>]*>", "", hit.get("snippet", ""))))
        for hit in reply["search"]
    ]


def _existing(reply: Any) -> list[Any]:
    # A title of another wiki, such as fr:Paris, gives no `pages` at all.
    return [page for page in reply.get("pages", ()) if "pageid" in page and not page.get("missing")]


def _article(reply: Any) -> Document | None:
    return next((Document(page["title"], page["extract"]) for page in _existing(reply)), None)


def _targets(reply: Any) -> dict[str, str]:
    """The article that each spelling and redirect leads to."""
    found = {page["title"]: page["title"] for page in _existing(reply)}
    steps = [*reply.get("redirects", ()), *reply.get("normalized", ())]
    while more := {s["from"]: found[s["to"]] for s in steps if s["to"] in found and s["from"] not in found}:
        found |= more
    return found
