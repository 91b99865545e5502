"""The file of `--out`. Results are appended as they arrive, and are put in order when the last one has come."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from runpod_iac._commands.invoke.batch.input_lines import InputLines
from runpod_iac._commands.invoke.batch.journal import DOUBT, FREE, JOB, SENDING, Header, Journal
from runpod_iac._commands.invoke.batch.line_file import LineFile, as_line
from runpod_iac._commands.invoke.batch.model import Item, Result, ResultStore, Submission, sent_again
from runpod_iac._commands.invoke.batch.scratch import Scratch
from runpod_iac._errors import RpctlError

_TABLES = """
    create table inputs (number integer primary key, body blob);
    create table saved (number integer primary key, offset integer);
    create table sent (number integer primary key, kind text, offset integer);
"""
_UNSAVED = "number not in (select number from saved)"


class ResultsFile(ResultStore):
    """Use it in `with`. Nothing is written before `begin`, which first checks that the files are this batch's."""

    outlives_the_run = True

    def __init__(self, given: str, inputs: InputLines) -> None:
        self.name, self._inputs = given, inputs
        path = Path(os.path.realpath(os.path.expanduser(given)))
        if given == "-" or (os.path.exists(given) and not os.path.isfile(given)) or path.is_dir():
            raise RpctlError(f"--out takes a file, and {given} is none.", "Without --out the results are printed.")
        if inputs.is_at(path):
            raise RpctlError(f"--out names {given}, which holds the inputs.", "Give --out another file.")
        self._results, self._journal = LineFile(path), Journal(path)
        self._start_over = f"Give --out another file, or delete {given} to start over."
        self._closing = ExitStack()
        self.prepare: Callable[[Result], Result] = lambda result: result
        """Sees each result before it is saved."""
        self.total = self.done = self.failed = 0
        self.in_doubt: set[int] = set()

    def __enter__(self) -> Self:
        with ExitStack() as closing:
            closing.enter_context(self._locked())
            self._scratch = Scratch(_TABLES)
            for each in (self._scratch, self._journal, self._results):
                closing.callback(each.close)
            self._closing = closing.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing.close()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        path = self._journal.path.with_name(self._journal.path.name + ".lock")
        with self._results.explaining():
            # The lock would make missing folders, and so hide a mistyped path.
            path.parent.stat()
            try:
                (lock := FileLock(path)).acquire(timeout=0)
            except Timeout:
                remedy = "Wait for it to end, or give --out another file."
                raise RpctlError(f"Another run is writing {self.name}.", remedy) from None
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()
            lock.release()

    def read_inputs(self) -> None:
        """The inputs are copied, so that what is sent is what was checked, even if their file changes meanwhile."""
        self._scratch.write("insert into inputs values (?, ?)", ((item.index, item.body) for item in self._inputs))
        self.total = self._scratch.value("select count(*) from inputs")

    def begin(self, endpoint: str, id: str, say: Callable[[str], None]) -> None:
        header, is_new = Header(endpoint, id, self.total, self._digest(self.total)), not self._results.path.exists()
        earlier = self._read_journal(only_header=is_new)
        # A run that sent nothing leaves nothing to lose.
        is_new = is_new or (self._results.is_empty and not self._scratch.value("select count(*) from sent"))
        if not is_new:
            self._check(earlier, header)
            self._index_results()
        self._journal.open(anew=is_new)
        if is_new or earlier != header:
            self._journal.note_header(header)
        self._results.open(anew=False)
        if self.done:
            say(f"{self.name} has {self.done:,} of {self.total:,} results already.")
        query = f"select number from sent where kind = ? and {_UNSAVED}"
        if unanswered := [number for (number,) in self._scratch.rows(query, SENDING)]:
            self._journal.note(DOUBT, unanswered)
            self.in_doubt.update(unanswered)
            say(sent_again(unanswered, "the last run ended before Runpod had named the job"))

    def _digest(self, count: int) -> str:
        digest = hashlib.sha256()
        for (body,) in self._scratch.rows("select body from inputs where number < ? order by number", count):
            digest.update(body + b"\n")
        return digest.hexdigest()

    def _read_journal(self, *, only_header: bool) -> Header | None:
        header = None
        remedy = f"Give --out another file, or delete that file and {self.name} to start over."
        for entry in self._journal.entries(remedy):
            if isinstance(entry, Header):
                header = entry
            elif entry.kind == DOUBT:
                self.in_doubt.update(entry.indexes)
            else:
                rows = ((index, entry.kind, entry.offset) for index in entry.indexes)
                self._scratch.write("insert or replace into sent values (?, ?, ?)", rows)
            if only_header:
                break
        return header

    def _check(self, earlier: Header | None, header: Header) -> None:
        if not earlier:
            message = f"{self.name} exists, and no {self._journal.path.name} beside it says that it holds this batch."
        elif earlier.endpoint != header.endpoint and earlier.id != header.id:
            message = f"{self.name} holds results of {earlier.endpoint}, and this is {header.endpoint}."
        elif earlier.digest != (header.digest if earlier.inputs == self.total else self._digest(earlier.inputs)):
            message = f"{self.name} holds the results of other inputs than those in {self._inputs.name}."
        else:
            return
        raise RpctlError(message, self._start_over)

    def _index_results(self) -> bool:
        """Find and count the saved results, and return whether they are in order."""
        self._scratch.write("delete from saved", [()])
        self.done = self.failed = 0
        is_in_order = True
        for number, offset, line in self._results.lines(b'{"index": '):
            index = line.get("index") if isinstance(line, dict) else None
            if not (type(index) is int and 0 <= index < self.total and ("output" in line or "error" in line)):
                remedy = "Delete that line, and its input is sent again. Or give --out another file."
                raise RpctlError(f"Line {number} of {self.name} is not a result of this batch.", remedy)
            is_in_order = is_in_order and index == number - 1
            if self._scratch.value("select 1 from saved where number = ?", index) is None:
                self._scratch.write("insert into saved values (?, ?)", [(index, offset)])
                self.done, self.failed = self.done + 1, self.failed + ("error" in line)
        return is_in_order

    def missing(self) -> Iterator[Item | Submission]:
        """The jobs to collect come first, since their results expire. Then come the inputs to send."""
        jobs = f"select distinct offset from sent where kind = '{JOB}' and {_UNSAVED} order by offset"
        is_due = f"select 1 from sent where number = ? and offset = ? and {_UNSAVED}"
        for (offset,) in self._scratch.rows(jobs):
            (job,) = self._journal.at([offset])
            items = [
                Item(index, self._scratch.value("select body from inputs where number = ?", index))
                if self._scratch.value(is_due, index, offset)
                else Item(index, b"", is_wanted=False)
                for index in job["inputs"]
            ]
            yield Submission(items, job["is_pack"], job[JOB], is_inherited=True)
        unsent = f"not exists (select 1 from sent where sent.number = inputs.number and kind = '{JOB}')"
        for row in self._scratch.rows(f"select * from inputs where {_UNSAVED} and {unsent} order by number"):
            yield Item(*row)

    def save(self, results: Sequence[Result]) -> None:
        self._results.append(self.prepare(result).as_json() for result in results)
        # Whoever deletes the line of an error wants another try, and not the same error collected again.
        self._journal.note(FREE, [result.number for result in results if result.error is not None])

    def sending(self, items: Sequence[Item]) -> None:
        self._journal.note(SENDING, [item.index for item in items])

    def accepted(self, submission: Submission) -> None:
        self._journal.note_job(submission.id, submission.is_pack, [item.index for item in submission.items])

    def withdrawn(self, items: Sequence[Item]) -> None:
        self._journal.note(FREE, [item.index for item in items])

    def mark_in_doubt(self, items: Sequence[Item]) -> None:
        self._journal.note(DOUBT, [item.index for item in items])

    def make_private(self) -> None:
        with suppress(OSError):
            self._results.path.chmod(0o600)

    def finish(self) -> None:
        """Put the lines in order. A kill leaves either the old file or the new one."""
        self._results.close()
        path, draft = self._results.path, self._journal.path.with_name(self._journal.path.name + ".tmp")
        if not self._index_results():
            offsets = (offset for (offset,) in self._scratch.rows("select offset from saved order by number"))
            with self._results.explaining():
                try:
                    with draft.open("wb") as file:
                        shutil.copymode(path, draft)
                        file.writelines(map(as_line, self._results.at(offsets)))
                        file.flush()
                        os.fsync(file.fileno())
                    draft.replace(path)
                finally:
                    draft.unlink(missing_ok=True)
        if self.done < self.total:
            raise RpctlError(f"{self.name} was changed while the batch ran.", "Run the same command again.")

    def __iter__(self) -> Iterator[Result]:
        return (Result.of(line.value) for line in self._results.lines(b""))
