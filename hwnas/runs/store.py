"""A run's folder. Each trial is on disk when it ends, and a crash at any moment loses no finished one."""

import errno
import json
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json

from hwnas.core.records import Record
from hwnas.runtime.errors import InputError

if TYPE_CHECKING:
    from hwnas.core.model import Model

FORMAT = 2
TEACHER = "teacher"  # the folder, inside a distilled run, of the run that taught it
_HEADER, _JOURNAL, _LOCK, _UNFINISHED = "run.json", "trials.jsonl", "writer.lock", ".unfinished"


class Settings(BaseModel):
    """All that decides what a search's trials mean. A run resumes only with the same."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    data: str  # its fingerprint
    targets: tuple[str, ...]
    objectives: tuple[str, ...]
    limits: tuple[str, ...]
    pins: dict[str, Any]
    space: dict[str, Any]
    strategy: str
    estimator: str
    cost_weight: float
    presets: bool
    seed: int
    threads: int
    batch: int
    fit: dict[str, Any] = {}  # the options of a `fit`; empty for a search


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.data_path = folder / "data.safetensors"

    @cached_property
    def may_drop_weights(self) -> bool:
        """A run of format 1 keeps them all."""
        return bool(json.loads((self.folder / _HEADER).read_bytes())["hwnas_run_format"] > 1)

    def model_path(self, record: Record) -> Path:
        if not record["training"]:
            cause = record["reason"] or "it was looked up in a table"
            raise InputError(f"the point {record['id']} has no trained model: {cause}")
        return self.folder / "models" / f"{record['model_id']}-{record['training']['kept']}.safetensors"

    def path_of(self, model_id: str) -> Path:
        """Whichever seed now stands for a trained design."""
        return min((self.folder / "models").glob(f"{model_id}-*.safetensors"))

    def exists(self) -> bool:
        return (self.folder / _HEADER).exists()

    def settings(self) -> Settings:
        path = self.folder / _HEADER
        if not path.is_file():
            cause = f"it has no {_HEADER}" if self.folder.exists() else "there is no such folder"
            raise InputError(f"{self.folder} is not a run: {cause}")
        try:
            header = json.loads(path.read_bytes())
            version = header["hwnas_run_format"]
            settings = Settings.model_validate(header["settings"]) if version <= FORMAT else None
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is damaged, or is not an hwnas run's: {str(error).splitlines()[0]}"
            ) from error
        if settings is None:
            raise InputError(
                f"{self.folder} has run format {version}, and this hwnas reads up to {FORMAT}: upgrade it"
            )
        return settings

    def records(self) -> list[Record]:
        """Every point in the order found. A later entry for a point replaces the earlier one."""
        path = self._journal()
        # What follows the last newline is a write that never finished.
        lines = path.read_bytes().split(b"\n")[:-1]
        for number, line in enumerate(lines, 1):
            if line != _line(line[_PREFIX_BYTES:-1]):
                raise InputError(
                    f"{path} is damaged at line {number}; delete that line to keep the other trials"
                )
        entries = from_json(b"[%b]" % b",".join(lines))
        return list({record["id"]: record for entry in entries for record in entry["records"]}.values())

    def version(self) -> tuple[int, int]:
        """It changes whenever the records do."""
        status = self._journal().stat()
        return status.st_size, status.st_mtime_ns

    def _journal(self) -> Path:
        if not (path := self.folder / _JOURNAL).is_file():
            raise InputError(f"the run {self.folder} is damaged: {_JOURNAL} is missing")
        return path

    def tidy(self, records: list[Record]) -> set[str]:
        """Delete the other seeds that a crash left behind, and return the ids of the models with weights."""
        named = {self.model_path(record): record["model_id"] for record in records if record["training"]}
        found = set(self.folder.glob("models/*-*.safetensors"))
        for path in found - named.keys():
            if path.stem.rpartition("-")[0] in named.values():
                path.unlink()
        return {named[path] for path in found & named.keys()}

    @contextmanager
    def writing(self, settings: Settings) -> Iterator[None]:
        """Create the run, or reopen it if its settings are these, as its only writer."""
        self._refuse_other_contents(settings)
        lock = FileLock(self.folder / _LOCK, blocking=False)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(
                f"another search is writing to {self.folder}; wait for it, or choose another --out"
            ) from None
        except OSError as error:
            raise InputError(f"cannot write the run {self.folder}: {error.strerror}") from error
        try:
            self._refuse_other_contents(settings)
            journal = self.folder / _JOURNAL
            if not self.exists():
                journal.touch()
                header = json.dumps({"hwnas_run_format": FORMAT, "settings": settings.model_dump()}, indent=1)
                self.write_file(self.folder / _HEADER, lambda path: path.write_text(header))
            self.records()
            os.truncate(journal, journal.read_bytes().rfind(b"\n") + 1)
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise OSError(
                f"the disk is full. {self.folder} has every trial that was stored; "
                "make room, and the same command resumes it"
            ) from error
        finally:
            (self.folder / _UNFINISHED).unlink(missing_ok=True)
            lock.release()

    def add(self, records: list[Record], model: Model | None = None, replaces: Record | None = None) -> None:
        """The model goes first, so that no record ever names one that is missing."""
        if model:
            self.write_file(self.model_path(records[0]), lambda path: path.write_bytes(model.to_bytes()))
        with (self.folder / _JOURNAL).open("ab") as journal:
            journal.write(_line(json.dumps(records, allow_nan=False).encode()) + b"\n")
            journal.flush()
            os.fsync(journal.fileno())
        if model and replaces:
            self.model_path(replaces).unlink(missing_ok=True)

    def write_file(self, path: Path, write: Callable[[Path], object]) -> None:
        """The file appears whole, or not at all."""
        unfinished = self.folder / _UNFINISHED
        write(unfinished)
        _sync(unfinished)
        path.parent.mkdir(exist_ok=True)
        unfinished.replace(path)
        if os.name == "posix":
            _sync(path.parent)

    def _refuse_other_contents(self, settings: Settings) -> None:
        if self.exists():
            stored = self.settings()
            changes = [
                "other data, labels or split"
                if name == "data"
                else _change(name, value, getattr(settings, name))
                for name, value in stored
                if value != getattr(settings, name)
            ]
            if changes:
                raise InputError(
                    f"the run {self.folder} has {'; '.join(changes)}. Choose another --out for a new search."
                )
        else:
            self.refuse_other_files()

    def refuse_other_files(self) -> None:
        if self.folder.exists() and not (
            self.folder.is_dir() and all(map(_is_from_a_cut_start, self.folder.iterdir()))
        ):
            raise InputError(f"{self.folder} exists and is not an hwnas run; choose another --out")


def _line(records: bytes) -> bytes:
    return b'{"crc32": "%08x", "records": %b}' % (zlib.crc32(records), records)


_PREFIX_BYTES = len(_line(b"")) - 1


def _change(name: str, stored: Any, given: Any) -> str:
    if name == "space":
        return "another space"
    if name == "fit" and stored and given:
        return "; ".join(
            _change(key, stored.get(key), given[key]) for key in given if stored.get(key) != given[key]
        )
    stored, given = (list(value) if isinstance(value, tuple) else value for value in (stored, given))
    return f"{name} {stored}, not {given}"


def _is_from_a_cut_start(path: Path) -> bool:
    if path.name == TEACHER and path.is_dir():
        return Store(path).exists() or all(map(_is_from_a_cut_start, path.iterdir()))
    return path.name in (_LOCK, _UNFINISHED) or (path.name == _JOURNAL and path.stat().st_size == 0)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
