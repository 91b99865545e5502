"""Running a graph of steps on threads."""

from __future__ import annotations

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Collection, Hashable, Mapping
from graphlib import TopologicalSorter
from queue import Empty, SimpleQueue
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)

_WAITERS_PER_WRITER = 16
# Python runs a signal's handler only when the main thread is awake, and a signal does not always wake it.
_WAKE_EVERY = 0.1


def run_graph(
    needs: Mapping[Node, Collection[Node]],
    work: Mapping[Node, Callable[[], None]],
    parallelism: int,
    waiters: Collection[Node] = (),
    halt: threading.Event | None = None,
) -> None:
    """Run the work of each node after the nodes that it needs.

    Once `halt` is set, nothing new starts and the running work finishes. `waiters` mostly sleep, so they do not count
    against `parallelism` unless that is 1.
    """
    graph = TopologicalSorter(needs)
    graph.prepare()
    finished: SimpleQueue[tuple[Node, BaseException | None]] = SimpleQueue()
    inbox: SimpleQueue[list[Node]] = SimpleQueue()
    queued: dict[bool, deque[Node]] = {False: deque(), True: deque()}
    free = {False: parallelism, True: parallelism * _WAITERS_PER_WRITER}
    running = threads = 0
    crash: BaseException | None = None

    def serve() -> None:
        while job := inbox.get():
            try:
                work[job[0]]()
                finished.put((job[0], None))
            except BaseException as error:
                finished.put((job[0], error))

    try:
        while True:
            while not crash and not (halt and halt.is_set()) and (ready := graph.get_ready()):
                for node in ready:
                    if node in work:
                        queued[parallelism > 1 and node in waiters].append(node)
                    else:
                        graph.done(node)
            for lane, nodes in queued.items():
                while nodes and free[lane] and not crash and not (halt and halt.is_set()):
                    free[lane], running = free[lane] - 1, running + 1
                    if running > threads:
                        # The threads are daemons, so that a second Ctrl-C ends the process without waiting for them.
                        threading.Thread(target=contextvars.copy_context().run, args=[serve], daemon=True).start()
                        threads += 1
                    inbox.put([nodes.popleft()])
            if not running:
                break
            try:
                node, error = finished.get(timeout=_WAKE_EVERY)
            except Empty:
                continue
            free[parallelism > 1 and node in waiters] += 1
            running, crash = running - 1, crash or error
            graph.done(node)
    finally:
        for _ in range(threads):
            inbox.put([])
    if crash:
        raise crash


def reverse(needs: Mapping[Node, Collection[Node]]) -> dict[Node, list[Node]]:
    needed_by: dict[Node, list[Node]] = {node: [] for node in reversed(list(needs))}
    for node, needed in needs.items():
        for other in needed:
            needed_by.setdefault(other, []).append(node)
    return needed_by
