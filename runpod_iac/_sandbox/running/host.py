"""Runs code for one sandbox. Nothing is loaded or started until a process is wanted."""

from __future__ import annotations

import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import httpx

if TYPE_CHECKING:
    from runpod_iac._sandbox.running.gateway import Calling
    from runpod_iac._sandbox.running.runner import Runner


class Host:
    """Decides which command runs a process: a resident one such as `dev`, or else the one that asks."""

    def __init__(
        self, calling: Calling, sandbox: httpx.BaseTransport, folder: Callable[[], Path], *, keeps_secrets: bool
    ) -> None:
        self._calling = calling
        self._sandbox = sandbox
        self._folder = folder
        self._keeps_secrets = keeps_secrets
        self._secrets: dict[str, str] = {}
        self._runner: Runner | None = None
        self._lock = threading.Lock()
        self.delegate = ""
        """The id of a host in the background, which runs every process that this one is asked for."""

    def volume_folder(self, volume_id: str) -> Path:
        folder = self._folder().absolute() / "volumes" / volume_id
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def note_secret(self, name: str, value: str) -> None:
        if self._keeps_secrets:
            self._secrets[name] = value

    def is_alive(self, host_id: str) -> bool:
        from runpod_iac._sandbox.running import presence

        return presence.is_alive(self._folder() / "hosts", host_id)

    def resident(self) -> str | None:
        from runpod_iac._sandbox.running import presence

        return presence.resident(self._folder() / "hosts")

    def choose(self) -> str:
        return self.delegate or self.resident() or self.begin(is_resident=False)

    def begin(self, *, is_resident: bool) -> str:
        from runpod_iac._sandbox.running.presence import Presence
        from runpod_iac._sandbox.running.runner import Runner

        with self._lock:
            # `sandbox reset` removes the file by which others know that this host is alive.
            if self._runner:
                self._runner.presence.renew()
            else:
                presence = Presence(self._folder() / "hosts", is_resident)
                self._runner = Runner(presence, self._calling, self._sandbox, self.volume_folder, self._secrets)
            return self._runner.presence.id

    def end(self) -> None:
        """Kill every process of this host, and wait until they have gone."""
        if runner := self._runner:
            runner.end()
            self._runner = None
