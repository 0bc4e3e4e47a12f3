"""The options of the taskset and of its own back ends."""

from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    field_serializer,
    field_validator,
    model_validator,
)

from rollcage_dataset import Dataset
from rollcage_search import references

_CORPUS = {"corpus", "corpus_id", "corpus_title", "corpus_text"}
_CHROMA = {"collection", "chroma_path", "url", "api_key_env", "embedding", "embedding_options"}
_USED_BY = {"bm25": _CORPUS, "chroma": _CORPUS | _CHROMA, "wikipedia": {"url", "user_agent"}}


class SearchConfig(Dataset.Config):
    resumable = frozenset(
        {"timeout", "retries", "requests_per_second", "user_agent", "cache_days", "api_key_env"}
    )
    divided = frozenset({"requests_per_second"})

    gold: str | None = None
    """The column with the ids of the documents that answer a question."""
    results: Annotated[int, Field(ge=1, le=50)] = 5
    page_chars: Annotated[int, Field(ge=100)] = 10_000
    timeout: Annotated[float, Field(gt=0, le=3600)] = 60

    # Naming Path makes the core resolve `file.py:Name` against the config file.
    backend: Path | Any = "bm25"
    backend_options: dict[str, Any] = Field(default_factory=dict)

    corpus: Path | None = None
    corpus_id: str | None = None
    corpus_title: str | None = None
    corpus_text: str | None = None

    url: str | None = None
    """Of a Chroma server, or of a wiki's api.php."""
    collection: str | None = None
    chroma_path: Path | None = None
    api_key_env: str | None = None
    embedding: Path | Any = None
    embedding_options: dict[str, Any] = Field(default_factory=dict)

    user_agent: Annotated[str, Field(pattern=r"^[!-~]([ -~]*[!-~])?$")] | None = None
    requests_per_second: PositiveFloat = 3.0
    retries: NonNegativeInt = 4
    cache_days: NonNegativeFloat = 30

    @field_validator("backend", "embedding", mode="plain")
    @classmethod
    def _as_written(cls, value: Any) -> Any:
        return references.as_written(value)

    @field_serializer("backend", "embedding")
    def _label(self, value: Any) -> str | None:
        return references.label(value)

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError("it must start with http:// or https://, and name a host")
            if parts.username or parts.query:
                raise ValueError("it may have no user name, password or query")
        return url

    @model_validator(mode="after")
    def _fits_the_backend(self) -> Self:
        if not isinstance(self.backend, str) or self.backend not in _USED_BY:
            return self
        for name in sorted((_CORPUS | _CHROMA | {"user_agent", "backend_options"}) - _USED_BY[self.backend]):
            if getattr(self, name):
                raise ValueError(f"the back end '{self.backend}' does not use taskset.{name}")
        if self.backend == "bm25" and not self.corpus:
            raise ValueError("give taskset.corpus, a folder or a data file of documents")
        if self.backend == "wikipedia" and not self.user_agent:
            raise ValueError(
                "Wikimedia asks for a way to contact you. Give taskset.user_agent, "
                'as in "my-project (me@example.org)"'
            )
        if self.backend == "chroma":
            if [self.corpus, self.chroma_path, self.url].count(None) != 2:
                raise ValueError("give one of taskset.corpus, taskset.chroma_path and taskset.url")
            if bool(self.corpus) == bool(self.collection):
                raise ValueError("taskset.collection is needed with chroma_path or url, and not with corpus")
        return self
