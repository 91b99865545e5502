"""The list, create, read, update and delete routes that the kinds share."""

from __future__ import annotations

import heapq
import itertools
import zlib
from collections.abc import Callable, Iterable

import httpx
from msgspec import Struct

from runpod_iac._sandbox.account import Json, Row
from runpod_iac._sandbox.call import Call, Refusal, Route, reply


def plain_view(call: Call, row: Row) -> Json:
    return {"id": row["id"], **row["doc"]}


class Collection(Struct, frozen=True, kw_only=True):
    table: str
    """The table's name, which is also its path after /v2/."""
    list_key: str
    noun: str
    scope: str
    create: Callable[[Call], Row]
    update: Callable[[Call, Row], Row] | None = None
    before_delete: Callable[[Call, Row], None] | None = None
    view: Callable[[Call, Row], Json] = plain_view
    list_view: Callable[[Call, Row], Json] | None = None
    listed: Callable[[Call, int | None], Iterable[Row]] | None = None
    """Overrides which rows are listed: newest first, from before a `seq`."""
    find: Callable[[Call], Row] | None = None
    paged: bool = True
    readable_by_id: bool = True

    def routes(self) -> list[Route]:
        many, one = f"/v2/{self.table}", f"/v2/{self.table}/{{id}}"
        handlers = [("GET", many, self._list), ("POST", many, self._post), ("DELETE", one, self._delete)]
        if self.readable_by_id:
            handlers += [("GET", one, self._get), ("PATCH", one, self._patch)]
        return [Route(method, pattern, self.scope, handle) for method, pattern, handle in handlers]

    def addressed(self, call: Call) -> Row:
        return self.find(call) if self.find else call.find(self.table, call.path["id"], self.noun)

    def _post(self, call: Call) -> httpx.Response:
        return reply(self.view(call, call.account.put(self.table, self.create(call))), 201)

    def _get(self, call: Call) -> httpx.Response:
        return reply(self.view(call, self.addressed(call)))

    def _patch(self, call: Call) -> httpx.Response:
        if self.update is None:
            raise Refusal(405, "method not allowed")
        return reply(self.view(call, call.account.put(self.table, self.update(call, self.addressed(call)))))

    def _delete(self, call: Call) -> httpx.Response:
        row = self.addressed(call)
        if self.before_delete:
            self.before_delete(call, row)
        call.account.delete(self.table, row["id"])
        return httpx.Response(204)

    def _list(self, call: Call) -> httpx.Response:
        view = self.list_view or self.view
        before = _read_cursor(call) if self.paged else None
        rows = self.listed(call, before) if self.listed else call.account.newest_first(self.table, before)
        if lag := call.settings.list_lag:
            rows = (row for row in rows if row["created"] + lag <= call.now)
        if not self.paged:
            return reply({self.list_key: [view(call, row) for row in rows]})
        limit = min(call.query_integer("limit", 1000, 1, 1000), call.settings.page_size)
        page = list(itertools.islice(rows, limit + 1))
        cursor = f"{_cursor_prefix(call)}{page[limit - 1]['seq']}" if len(page) > limit else None
        pagination = {"nextCursor": cursor, "hasNextPage": cursor is not None}
        return reply({self.list_key: [view(call, row) for row in page[:limit]], "pagination": pagination})


def newest_of(call: Call, tables: Iterable[str], before: int | None) -> Iterable[Row]:
    return heapq.merge(*(call.account.newest_first(table, before) for table in tables), key=lambda row: -row["seq"])


def refuse_duplicate_name(call: Call, table: str, label: str, refusal: Refusal, own_id: str = "") -> None:
    if any(row["id"] != own_id for row in call.account.labelled(table, label)):
        raise refusal


def _cursor_prefix(call: Call) -> str:
    """Ties a cursor to the route and filters that issued it."""
    filters = sorted(item for item in call.request.url.params.multi_items() if item[0] not in ("cursor", "limit"))
    return f"{zlib.crc32(repr((call.request.url.path, filters)).encode()):08x}"


def _read_cursor(call: Call) -> int | None:
    cursor = call.query("cursor")
    if not cursor:
        return None
    prefix, seq = cursor[:8], cursor[8:]
    if prefix != _cursor_prefix(call) or not seq.isdecimal() or len(seq) > 18:
        raise Refusal(422, "the cursor was not issued for this request")
    return int(seq)
