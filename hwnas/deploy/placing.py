"""Putting a finished bundle in its place, with no loss of what was there."""

import ctypes
import itertools
import os
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hwnas.runtime.bundle import MANIFEST, checksum, read_manifest
from hwnas.runtime.errors import InputError

_STAGING = ".hwnas-export-"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """An empty folder to write a bundle in. It becomes `out` if the block ends well."""
    try:
        earlier = _earlier_files(out)
        place = out.resolve()
        exists = place.exists()
        # What a kill leaves of it lies beside the bundle, if the two can change places.
        beside = not exists or _can_be_exchanged(place)
        staging = (place.parent if beside else place) / f"{_STAGING}{os.urandom(6).hex()}"
        staging.mkdir(parents=True)
        try:
            yield staging
            if exists and beside:
                _replace_at_once(staging, place, out, earlier)
            elif exists:
                _replace(staging, out, earlier)
            else:
                staging.rename(place)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        raise InputError(f"cannot write the bundle {out}: {error.strerror or error}") from error


def _earlier_files(out: Path) -> dict[str, str]:
    """The checksums of the bundle that is there. Anything else is refused."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; name a folder for the bundle")
    if not out.exists() or all(path.name.startswith(_STAGING) for path in out.iterdir()):
        return {}
    try:
        return dict(read_manifest(out)["sha256"])
    except InputError as error:
        cause = f" ({error})" if (out / MANIFEST).exists() else ""
        raise InputError(
            f"{out} holds files and is not a bundle{cause}; name a new or empty folder"
        ) from error


def _can_be_exchanged(place: Path) -> bool:
    """Not if it holds the working directory, which would be left in the old folder."""
    is_movable = os.access(place.parent, os.W_OK) and not place.is_mount()
    return sys.platform == "linux" and is_movable and not Path.cwd().is_relative_to(place)


def _replace_at_once(staging: Path, place: Path, out: Path, earlier: dict[str, str]) -> None:
    """In a twin made of hard links, which then changes places with the bundle: no kill can split that."""
    twin = staging.with_name(f"{staging.name}-twin")
    try:
        try:
            shutil.copytree(place, twin, symlinks=True, copy_function=os.link)
            (twin / _STAGING).mkdir()
            (staging / _STAGING).mkdir()
            _exchange(twin / _STAGING, staging / _STAGING)
            (twin / _STAGING).rmdir()
        except OSError:  # this file system has no hard links, or no exchange
            _replace(staging, out, earlier)
        else:
            _replace(staging, twin, earlier, out)
            _exchange(twin, place)
    finally:
        shutil.rmtree(twin, ignore_errors=True)


def _exchange(first: Path, second: Path) -> None:
    """Python has no call for this."""
    rename = ctypes.CDLL(None, use_errno=True).renameat2
    if rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _replace(staging: Path, out: Path, earlier: dict[str, str], named: Path | None = None) -> None:
    """File by file, so that the user's own files stay. Messages call the folder `named`."""
    named = named or out
    new = read_manifest(staging)["sha256"]
    found = {name: checksum(out / name) for name in {*new, *earlier} if os.path.lexists(out / name)}
    for name in new:
        blocked = [
            part for part in Path(name).parents if os.path.lexists(out / part) and not (out / part).is_dir()
        ]
        if blocked or (name in found and name not in earlier and found[name] != new[name]):
            path = named / (blocked[0] if blocked else name)
            raise InputError(f"the bundle would overwrite {path}, which hwnas did not write; move it first")
    ours = [
        name for name, present in found.items() if present and present in (new.get(name), earlier.get(name))
    ]
    edited = {out / name: _free_name(out / name) for name in found if name in new and name not in ours}
    retired = {out / name: staging / _STAGING / name for name in ours}
    _move_all(
        [*edited.items(), *retired.items(), *((staging / name, out / name) for name in [*new, MANIFEST])]
    )
    for path, aside in edited.items():
        warnings.warn(
            f"{named / path.relative_to(out)} was changed after its export, so it is kept as {aside.name}",
            stacklevel=2,
        )
    for name in ours:
        for parent in Path(name).parents[:-1]:
            with suppress(OSError):
                (out / parent).rmdir()


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """All of them or, if the last is not reached, none."""
    try:
        for source, place in moves:
            place.parent.mkdir(parents=True, exist_ok=True)
            source.replace(place)
    finally:
        if moves[-1][0].exists():
            for source, place in reversed(moves):
                if os.path.lexists(place) and not os.path.lexists(source):
                    place.replace(source)


def _free_name(path: Path) -> Path:
    names = (path.with_name(f"{path.name}.changed{number or ''}") for number in itertools.count())
    return next(name for name in names if not os.path.lexists(name))
