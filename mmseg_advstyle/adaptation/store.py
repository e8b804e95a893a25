"""The directory of a loop: one subdirectory for each round, and ``state.json``."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from ..core import formats
from ..core.filesystem import remove_partial_files, report_write_errors, write_json
from ..core.locks import lock_file
from ..core.outputs import create_output_directory
from ..core.settings import Settings
from ..errors import InputError
from .acceptance import ValidationResult

STATE_FILENAME = "state.json"
# The keys of RoundRecord's fields in files, in the order of the fields.
_RECORD_KEYS = ("round", "parent", "event", "kept", "validation", "notes")


@dataclass(frozen=True)
class RoundRecord:
    """The outcome of one round.

    Attributes:
        index: The round's position. Round 0 is the initial model.
        parent: The round that was current when this one started.
        event: What produced the round, such as ``"adapted"``.
        accepted: Whether the round's model was stored and became current.
        validation: The model's metrics on source data.
        notes: Warnings, and the reasons for a rejection.
        details: Further JSON-compatible values of the strategy.
        pruned: Whether the round's files were deleted.
    """

    index: int
    parent: int | None
    event: str
    accepted: bool
    validation: ValidationResult
    notes: list[str]
    details: Mapping[str, Any] = field(default_factory=dict)
    pruned: bool = False

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        """Build a record from its stored form."""
        details = dict(content)
        values = [details.pop(key) for key in _RECORD_KEYS]
        return cls(*values, details, details.pop("pruned", False))  # type: ignore[call-arg]

    def to_json(self) -> dict[str, Any]:
        """Return the stored form."""
        content = dict(zip(_RECORD_KEYS, vars(self).values()), **self.details)
        return dict(content, pruned=True) if self.pruned else content


class RoundStore:
    """The settings, the record of each round, and the index of the current round.

    A round writes its files first. Replacing ``state.json`` then commits it atomically, so a
    killed process leaves the previous model and the buffer intact.
    """

    creation_command = "`advstyle signs train`, or the --out of `advstyle monitor --adapt`"

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory)
        self.settings: Settings = {}
        self.rounds: list[RoundRecord] = []
        self.current_index = 0

    @classmethod
    def read_directory(cls, directory: str | Path) -> Self:
        """Read an existing store without locking it.

        Raises:
            InputError: The state file is missing, corrupt or of a newer version.
        """
        store = cls(directory)
        if not store.state_path.is_file():
            raise InputError(
                f"{directory} has no {STATE_FILENAME}. Give the --work-dir of "
                f"{cls.creation_command}."
            )
        store._read_state()
        return store

    @classmethod
    @contextmanager
    def create_directory(cls, directory: str | Path, settings: Settings) -> Iterator[Self]:
        """Yield a new, locked store, to which the caller commits round 0.

        Raises:
            InputError: ``directory`` contains a loop, or files that another program wrote.
        """
        store = cls(directory)
        create_output_directory(store.directory)
        with store.acquire_lock():
            if store.rounds:
                raise InputError(f"{directory} contains a trained loop. Choose another directory.")
            store.settings = settings
            yield store

    @contextmanager
    def acquire_lock(self) -> Iterator[Self]:
        """Acquire the write lock, and reread the state, which another process may have changed.

        Raises:
            LockError: Another process holds the lock.
        """
        with lock_file(self.directory / ".lock", self.directory, reentrant=False):
            for directory, _, _ in self.directory.walk():
                remove_partial_files(directory)
            if self.state_path.exists():
                self._read_state()
            yield self

    @property
    def state_path(self) -> Path:
        """The path of ``state.json``."""
        return self.directory / STATE_FILENAME

    @property
    def pending_directory(self) -> Path:
        """The directory of the next round, which is not committed yet."""
        return self.get_round_directory(len(self.rounds))

    def get_round_directory(self, index: int | None = None) -> Path:
        """Return the directory of round ``index``, by default of the current round."""
        return self.directory / "rounds" / f"{self.current_index if index is None else index:04d}"

    def get_buffer_directory(self, index: int | None = None) -> Path:
        """Return the buffer directory of round ``index``, by default of the pending round."""
        return self.get_round_directory(len(self.rounds) if index is None else index) / "buffer"

    def commit_round(
        self,
        event: str,
        validation: ValidationResult,
        notes: list[str],
        *,
        accepted: bool = True,
        details: Mapping[str, Any] | None = None,
    ) -> RoundRecord:
        """Commit the files in :attr:`pending_directory`. An accepted round becomes current."""
        index = len(self.rounds)
        parent = self.current_index if index else None
        record = RoundRecord(index, parent, event, accepted, validation, notes, details or {})
        self._write_state([*self.rounds, record], index if accepted else self.current_index)
        return record

    def roll_back(self, index: int | None = None) -> int:
        """Make round ``index`` current, by default the current round's parent. Return its index.

        Raises:
            InputError: That round does not exist, or was rejected or pruned.
        """
        target = self.check_model(
            self.rounds[self.current_index].parent if index is None else index
        )
        self._write_state(self.rounds, target)
        return target

    def check_model(self, index: int | None) -> int:
        """Return ``index`` if that round has a model, and otherwise raise an ``InputError``."""
        accepted = {record.index: record for record in self.rounds if record.accepted}
        if index is None:
            cause = "Round 0 has no parent"
        elif index not in accepted:
            cause = f"Round {index} has no model"
        elif accepted[index].pruned:
            cause = f"Round {index} was pruned, so its model is deleted"
        else:
            return index
        indices = ", ".join(str(record.index) for record in accepted.values() if not record.pruned)
        raise InputError(f"{cause}. The rounds with a model are {indices}.")

    def list_prunable_rounds(self, keep_count: int = 0) -> list[int]:
        """List the rounds that :meth:`prune_rounds` would delete."""
        others = [record for record in self.rounds[1:] if record.index != self.current_index]
        models = [
            record.index for record in reversed(others) if record.accepted and not record.pruned
        ]
        return [
            record.index
            for record in others
            if record.index not in models[:keep_count]
            # The directory of a pruned round remains if its deletion was interrupted.
            and (not record.pruned or self.get_round_directory(record.index).exists())
        ]

    def prune_rounds(self, keep_count: int = 0) -> list[int]:
        """Delete the directories of old rounds, and return their indices. The records remain.

        Round 0, the current round, the newest ``keep_count`` other models and the pending buffer
        are kept. The state is written first, so it never offers a partly deleted model.
        """
        indices = self.list_prunable_rounds(keep_count)
        rounds = [replace(r, pruned=True) if r.index in indices else r for r in self.rounds]
        self._write_state(rounds, self.current_index)
        for directory in map(self.get_round_directory, indices):
            with report_write_errors(directory):
                if directory.is_symlink():  # the user has moved the files elsewhere
                    directory.unlink()
                elif directory.exists():
                    shutil.rmtree(directory)
        return indices

    def _read_state(self) -> None:
        content = formats.LOOP_STATE.read_json(self.state_path, "rounds")
        self.settings, self.current_index = content["settings"], content["current"]
        self.rounds = [RoundRecord.from_json(record) for record in content["rounds"]]

    def _write_state(self, rounds: list[RoundRecord], current_index: int) -> None:
        records = [record.to_json() for record in rounds]
        content = dict(current=current_index, rounds=records, settings=self.settings)
        write_json(self.state_path, formats.LOOP_STATE.add_version(**content))
        self.rounds, self.current_index = rounds, current_index
