"""Opening an exported folder."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

from .encoding import Encoding
from .engineering.runner import with_feature_steps
from .errors import InputError
from .runner import Reads, Runner, Setup
from .task import Task

FORMAT = 2
MANIFEST = "manifest.json"
MODEL_FILE = "model.safetensors"


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: dict[str, Any]

    @classmethod
    def open(cls, folder: str | PathLike[str]) -> Self:
        """Refuses a bundle whose model files are not as they were exported. Its scripts may be edited."""
        bundle = cls(Path(folder), read_manifest(Path(folder)))
        if changed := bundle.changed(bundle.manifest["model_files"]):
            raise InputError(
                f"the bundle {folder} is damaged: {changed[0]} is missing or changed; export it again"
            )
        return bundle

    @property
    def target(self) -> str:
        return str(self.manifest["target"])

    @property
    def task(self) -> Task:
        stored = self.manifest["task"]
        return Task(**stored | {"names": tuple(stored["names"])})

    @property
    def encoding(self) -> Encoding:
        return Encoding.from_json(self.manifest["encoding"])

    def runner(self, kind: type[Runner], threads: int = 1) -> Runner:
        setup = Setup(Reads(**self.manifest["reads"]), self.manifest["device"], threads)
        return with_feature_steps(kind.open(self.folder, self.manifest["settings"], setup), self.encoding)

    def changed(self, names: Iterable[str]) -> list[str]:
        """Those of its files that are missing, or differ from what was exported."""
        return [name for name in names if checksum(self.folder / name) != self.manifest["sha256"][name]]


def checksum(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sealed(manifest: dict[str, Any]) -> dict[str, Any]:
    """The manifest with a checksum of its own."""
    content = {key: value for key, value in manifest.items() if key != "manifest_sha256"}
    return content | {
        "manifest_sha256": hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    }


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        why = f"it has no {MANIFEST}" if folder.exists() else "it does not exist"
        raise InputError(f"{folder} is not a bundle: {why}. `hwnas export` writes one")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if not isinstance(manifest, dict) or not isinstance(manifest.get("hwnas_bundle"), int):
            raise ValueError("hwnas did not write it")
        later = manifest["hwnas_bundle"] > FORMAT
        if not later and manifest != sealed(manifest):
            raise ValueError("it has changed since it was exported")
        if not later and any(
            Path(name).is_absolute() or ".." in Path(name).parts for name in manifest["sha256"]
        ):
            raise ValueError("it names files outside the bundle")
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"the bundle's {folder / MANIFEST} is damaged: {error}") from error
    if later:
        raise InputError(f"the bundle {folder} has format {manifest['hwnas_bundle']}, from a later hwnas")
    return manifest
