"""The interface of every place that keeps states."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from runpod_iac._state.person import Person, current_person

BUNDLE_SUFFIX = ".bundle"


def digests_in(names: Iterable[str]) -> set[str]:
    """The digests of the bundles among these file names from a history's folder."""
    return {found[1] for name in names if (found := re.fullmatch(rf"([0-9a-f]{{64}})\{BUNDLE_SUFFIX}", name))}


class Store(ABC):
    """Stores the bytes of one stage's state and history. Every failure is a StateError with a remedy."""

    stack: str
    """The name under which the stack's states are stored. For a local state, this is the stem of the stack file."""
    stage: str
    location: str
    backup_location: str
    person: Callable[[], Person] = staticmethod(lambda: current_person(Path(), os.environ))
    """Returns the person whom the lock names as its holder. It is called only when the lock is taken."""
    exposure = ""
    """A warning for the user who moves a state here, if more people can read this place than they may expect."""

    @abstractmethod
    def read(self) -> bytes | None:
        """The state, or None if there is none. Takes no lock and creates nothing."""

    @abstractmethod
    def lock(self, timeout: float, on_wait: Callable[[str], None]) -> AbstractContextManager[None]:
        """Hold the lock, or raise LockedError naming the holder. `on_wait` is called once, with the holder."""

    @abstractmethod
    def ensure_held(self) -> None:
        """Raise LockLostError unless this run still holds the lock. It runs before every write, so it must be cheap."""

    @abstractmethod
    def write(self, data: bytes) -> None:
        """Replace the state atomically and durably, keeping the previous one as the backup. Needs the lock."""

    @abstractmethod
    def retire(self) -> None:
        """Move the state to the backup, so that no state is left. Needs the lock."""

    @abstractmethod
    def read_revision(self, name: str) -> bytes | None: ...

    @abstractmethod
    def write_revision(self, name: str, data: bytes) -> None: ...

    @abstractmethod
    def delete_revision(self, name: str) -> None: ...

    @abstractmethod
    def bundles(self) -> set[str]:
        """The digests of the bundles of code that are kept with the history."""

    @abstractmethod
    def read_bundle(self, digest: str) -> bytes | None: ...

    @abstractmethod
    def write_bundle(self, digest: str, data: bytes) -> None: ...

    @abstractmethod
    def delete_bundle(self, digest: str) -> None: ...

    @abstractmethod
    def stages(self, *, destroyed: bool = False) -> dict[str, Store]:
        """The store of each stage of this stack that has a state. `destroyed` includes stages that hold nothing."""

    @abstractmethod
    def neighbours(self, *, destroyed: bool = False) -> Iterator[tuple[str, Store]]:
        """Like `stages`, as pairs of stage and store, for the other stacks in this git remote, prefix or folder."""

    @abstractmethod
    def of_stack(self, stack: str, stage: str | None = None) -> Store:
        """The store of the stack of that name in the same place, by default for the same stage."""

    @abstractmethod
    def place_for_remote(self) -> str:
        """The `state` under `[remote]` with which a stack in another repository reaches this place."""

    def lock_if_free(self, timeout: float) -> AbstractContextManager[None]:
        """Like `lock`, but it reports no wait, and never waits past `timeout` to learn whether the holder has died."""
        return self.lock(timeout, lambda holder: None)

    def write_soon(self, data: bytes) -> None:
        """Like `write`, for a state that may be lost in a crash. A store may delay it until the next write."""
        self.write(data)

    def read_backup(self) -> bytes | None:
        """The previous state.

        Only a store whose state can be reverted outside rpctl, as a committed file can, gives it.
        """
        return None

    def was_retired(self) -> bool:
        """Whether the state has been moved to another place, if the store can tell without a further request."""
        return False

    def read_retired(self) -> bytes | None:
        """The state as it was just before it was moved to another place."""
        return None

    def written_elsewhere(self) -> str | None:
        """The folder from which the state was last written, if the store knows that it is not this stack's."""
        return None


def copy_bundles(source: Store, target: Store, digests: Iterable[str]) -> None:
    for digest in digests:
        if (archive := source.read_bundle(digest)) is not None:
            target.write_bundle(digest, archive)
