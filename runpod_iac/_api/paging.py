"""Putting the pages of a listing together, and refusing one that does not end."""

from __future__ import annotations

from typing import Any

from runpod_iac._api.answers import Json
from runpod_iac._api.bodies import MIB
from runpod_iac._api.errors import TRY_AGAIN, ApiError

MAX_PAGES = 1000
MAX_ITEMS = 50_000
MAX_BYTES = 64 * MIB
MAX_IDLE_PAGES = 25
"""The limit on consecutive pages that are empty or repeat the previous page."""

_MAX_CURSOR_LENGTH = 8192


class Pages:
    """The items of one listing so far, and the cursor of its next page."""

    def __init__(self, path: str, key: str) -> None:
        self.items: list[Any] = []
        self.cursor: str | None = None
        self._path = path
        self._key = key
        self._cursors: set[str] = set()
        self._size = 0
        self._idle_pages = 0
        self._last_page: list[Any] = []

    def add(self, page: Json, size: int) -> None:
        """Add a page. Afterwards `cursor` is None if this page was the last."""
        found, paging = page.get(self._key), page.get("pagination") or {}
        if not (isinstance(found, list | None) and isinstance(paging, dict) and (self._key in page or paging)):
            raise ApiError(f"Runpod's answer to GET {self._path} holds no list of {self._key}", TRY_AGAIN)
        found = found or []
        self.items += found
        self._size += size
        self._idle_pages = self._idle_pages + 1 if found in ([], self._last_page) else 0
        self._last_page = found
        self.cursor = self._next_cursor(paging)
        if self.cursor is not None:
            self._cursors.add(self.cursor)
            self._refuse_if_endless()

    def _next_cursor(self, paging: Json) -> str | None:
        cursor, has_more = paging.get("nextCursor"), paging.get("hasNextPage")
        # Only a plain false can overrule a cursor, since stopping early would make the rest look deleted.
        if has_more is False or not (has_more or cursor):
            return None
        cursor = str(cursor) if type(cursor) is int else cursor
        is_usable = isinstance(cursor, str) and 0 < len(cursor) <= _MAX_CURSOR_LENGTH and cursor.isprintable()
        if not is_usable or cursor in self._cursors:
            raise ApiError(f"Runpod's listing of {self._path} broke off before its last page", TRY_AGAIN)
        return str(cursor)

    def _refuse_if_endless(self) -> None:
        if self._idle_pages >= MAX_IDLE_PAGES:
            raise self.endless(f"{MAX_IDLE_PAGES} pages with nothing new")
        if len(self._cursors) >= MAX_PAGES:
            raise self.endless(f"{MAX_PAGES:,} pages")
        if len(self.items) >= MAX_ITEMS:
            raise self.endless(f"{MAX_ITEMS:,} items")
        if self._size >= MAX_BYTES:
            raise self.endless(f"{MAX_BYTES // MIB} MiB")

    def endless(self, limit: str) -> ApiError:
        return ApiError(f"Runpod's listing of {self._path} had not ended after {limit}", TRY_AGAIN)
