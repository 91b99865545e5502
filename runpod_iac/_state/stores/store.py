"""What every place that keeps state must offer."""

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
    """Of the files in a history's folder, the digests of those that are bundles."""
    return {found[1] for name in names if (found := re.fullmatch(rf"([0-9a-f]{{64}})\{BUNDLE_SUFFIX}", name))}


class Store(ABC):
    """The bytes of one stage's state and of its history. Every failure is a StateError with a remedy."""

    stack: str
    """The name by which the place finds the stack. For a local state that is the stem of the stack file."""
    stage: str
    location: str
    backup_location: str
    person: Callable[[], Person] = staticmethod(lambda: current_person(Path(), os.environ))
    """Who the lock names as its holder. It is asked only when the lock is taken."""
    exposure = ""
    """What to tell whoever moves a state here, if more people can read it than they may expect."""

    @abstractmethod
    def read(self) -> bytes | None:
        """The state, or None if there is none. Takes no lock and creates nothing."""

    @abstractmethod
    def lock(self, timeout: float, on_wait: Callable[[str], None]) -> AbstractContextManager[None]:
        """Hold the lock, or raise LockedError naming the holder. `on_wait` is told once who is waited for."""

    @abstractmethod
    def ensure_held(self) -> None:
        """Raise LockLostError unless the lock is still ours. Cheap: it runs before every write to Runpod."""

    @abstractmethod
    def write(self, data: bytes) -> None:
        """Replace the state atomically and durably, keeping the previous one as the backup. Needs the lock."""

    @abstractmethod
    def retire(self) -> None:
        """Make the state the backup, leaving no state. Needs the lock."""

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
        """The store of every stage of this stack that has a state. One that holds nothing needs `destroyed`."""

    @abstractmethod
    def neighbours(self, *, destroyed: bool = False) -> Iterator[tuple[str, Store]]:
        """The same, as pairs of stage and store, for every other stack in this git remote, prefix or folder."""

    @abstractmethod
    def of_stack(self, stack: str, stage: str | None = None) -> Store:
        """The store of the stack of that name in the same place, by default for the same stage."""

    @abstractmethod
    def place_for_remote(self) -> str:
        """The `state` under `[remote]` with which a stack in another repository reaches this place."""

    def lock_if_free(self, timeout: float) -> AbstractContextManager[None]:
        """Like `lock`, but in silence, and it never waits longer to find out whether the holder has died."""
        return self.lock(timeout, lambda holder: None)

    def write_soon(self, data: bytes) -> None:
        """Like `write`, for a state that a crash may lose. A store that must write seldom sends it with the next."""
        self.write(data)

    def read_backup(self) -> bytes | None:
        """The previous state, from a store whose state can be taken back behind rpctl's back, as a file in git can."""
        return None

    def was_retired(self) -> bool:
        """Whether the state has been moved to another place, if the store can tell without a further request."""
        return False

    def read_retired(self) -> bytes | None:
        """The last state before that move."""
        return None

    def written_elsewhere(self) -> str | None:
        """The folder from which the state was last written, if the store knows that it is not this stack's."""
        return None


def copy_bundles(source: Store, target: Store, digests: Iterable[str]) -> None:
    for digest in digests:
        if (archive := source.read_bundle(digest)) is not None:
            target.write_bundle(digest, archive)
