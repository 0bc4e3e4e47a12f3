"""The episode table: its filters, its order and its pages. static/embedded.js does the same in a report."""

import sqlite3
from typing import Any, Literal

from pydantic import BaseModel, Field

from rollcage_view.rows import EXCERPT, Row

PAGE = 50
TOLERANCE = 1e-9
COLUMNS = ", ".join(name for name in Row._fields if name != "timings")


class Query(BaseModel):
    q: str = ""
    outcome: Literal["", "pass", "fail", "error", "pending", "unscored"] = ""
    stop: str = ""
    owner: str = ""
    only: str = ""
    """A task's key."""
    min: float | None = None
    max: float | None = None
    field: str = ""
    value: str = ""
    sort: Literal["start", "task", "reward", "stop", "turns", "tokens", "usd", "seconds"] = "start"
    order: Literal["asc", "desc"] = "desc"
    page: int = Field(1, ge=1, le=10**9)


class Table:
    def __init__(
        self, database: sqlite3.Connection, query: Query, threshold: float, found: frozenset[int] | None
    ) -> None:
        """`found` holds the starts of the lines that match the query's text, if it has one."""
        self._database, self._page = database, query.page
        self._values = query.model_dump() | {"bar": threshold - TOLERANCE, "value": query.value[:EXCERPT]}
        if found is not None:
            database.execute("CREATE TEMP TABLE found (start INTEGER PRIMARY KEY)")
            database.execute("INSERT INTO found SELECT value FROM json_each(?)", (str(sorted(found)),))
        outcomes = {"pass": "reward >= :bar", "fail": "reward < :bar"}
        with_field = "SELECT task FROM fields WHERE name = :field"
        conditions = {
            "start IN found": found is not None,
            outcomes.get(query.outcome, "state = :outcome"): query.outcome,
            "stop = :stop": query.stop,
            "owner = :owner": query.owner,
            "task = :only": query.only,
            "reward >= :min": query.min is not None,
            "reward <= :max": query.max is not None,
            f"task IN ({with_field} AND value = :value)": query.field and query.value != "(none)",
            f"task NOT IN ({with_field})": query.field and query.value == "(none)",
        }
        self._from = "FROM episodes WHERE " + (" AND ".join(c for c, on in conditions.items() if on) or "1")
        self._order = f"ORDER BY {query.sort} {query.order}"
        if query.sort != "start":
            self._order += " NULLS LAST, task, rollout"

    def page(self) -> dict[str, Any]:
        (total,) = self._select(f"count(*) {self._from}").fetchone()
        pages = max(-(-total // PAGE), 1)
        page = min(self._page, pages)
        starts = f"SELECT start {self._from} {self._order} LIMIT {PAGE} OFFSET {(page - 1) * PAGE}"
        rows = self._select(f"{COLUMNS} FROM episodes WHERE start IN ({starts}) {self._order}")
        return {"total": total, "page": page, "pages": pages, "rows": [dict(row) for row in rows]}

    def around(self, task: str, rollout: int) -> dict[str, Any]:
        """An episode's place among those that match, and its neighbours."""
        (listed,) = self._select(
            f"json_group_array(start) FROM (SELECT start {self._from} {self._order})"
        ).fetchone()
        starts = listed[1:-1].split(",")
        own = "SELECT start FROM episodes WHERE task = ? AND rollout = ?"
        row = self._database.execute(own, (task, rollout)).fetchone()
        if not row or str(row["start"]) not in starts:
            return {}
        place = starts.index(str(row["start"]))
        found = {"place": place + 1, "total": len(starts), "page": place // PAGE + 1}
        return found | {
            name: dict(self._select(f"task, rollout FROM episodes WHERE start = {starts[at]}").fetchone())
            for name, at in (("previous", place - 1), ("next", place + 1))
            if 0 <= at < len(starts)
        }

    def _select(self, rest: str) -> sqlite3.Cursor:
        return self._database.execute(f"SELECT {rest}", self._values)
