"""The YAML and JSON files of a folder. No link is followed, so nothing outside it is read or written."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kubesnug.app.plan.edit.tree import YamlNode, parse
from kubesnug.core.errors import InputError
from kubesnug.core.units import MIB
from kubesnug.formats.output import check_writable, writing

MOST_BYTES = 8 * MIB
KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
CHART = "Chart.yaml"


class File(NamedTuple):
    text: str
    encoding: str
    documents: list[YamlNode]


class Checkout:
    """Files are named by their path from the folder."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise InputError(folder, "is not a folder; name a checkout of manifests or Helm values")
        self.folder = folder
        self.files: dict[str, File] = {}
        self.templates: dict[str, str] = {}  # of Helm charts, which are not YAML
        self.unread: dict[str, str] = {}  # with the cause
        for path, is_template in self._paths():
            name = path.relative_to(folder).as_posix()
            try:
                self._read(name, path, is_template)
            except (OSError, ValueError) as error:
                cause = "not text in UTF-8" if isinstance(error, UnicodeError) else getattr(error, "strerror", error)
                if path.name in KUSTOMIZATIONS and not path.is_symlink():  # it may share a base with the others
                    raise InputError(path, f"{cause}; nothing is changed") from None
                self.unread[name] = str(cause)

    def _paths(self) -> Iterator[tuple[Path, bool]]:
        templates: set[Path] = set()
        for parent, folders, names in os.walk(self.folder):
            folders[:] = sorted(set(folders) - {".git", "node_modules"})
            if CHART in names:
                templates.add(Path(parent, "templates"))
            for path in (Path(parent, name) for name in sorted(names)):
                if path.suffix.lower() in (".yaml", ".yml", ".json") or path.name in KUSTOMIZATIONS:
                    yield path, not templates.isdisjoint(path.parents)

    def _read(self, name: str, path: Path, is_template: bool) -> None:
        if path.is_symlink() or not path.is_file():
            raise ValueError("a link or a special file, which is not followed")
        if path.stat().st_size > MOST_BYTES:
            raise ValueError(f"larger than {MOST_BYTES // MIB} MiB")
        content = path.read_bytes()
        text = content.decode(encoding := json.detect_encoding(content))
        if text.encode(encoding) != content:
            raise UnicodeError
        if is_template:
            self.templates[name] = text
        elif not name.endswith(".json") or '"kind"' in text or '"requests"' in text:
            self.files[name] = File(text, encoding, documents := parse(name, text))
            for each in (each for each in documents if each.get("sops", "mac")):
                each.doubt = "SOPS has signed the file"

    def replace(self, texts: Mapping[str, str]) -> None:
        """All of the files or none."""
        for name in texts:
            check_writable(self.folder / name)
        old = {self.folder / name: self.files[name].text.encode(self.files[name].encoding) for name in texts}
        new = {self.folder / name: text.encode(self.files[name].encoding) for name, text in texts.items()}
        staged: list[Path] = []
        replaced: list[tuple[Path, Path]] = []
        with writing(self.folder):
            try:
                # Both versions are on disk before the first change, so that undoing it needs no room.
                pairs = {path: [_stage(path, each[path], staged) for each in (old, new)] for path in new}
                for path, (backup, changed) in pairs.items():
                    if path.is_symlink() or path.read_bytes() != old[path]:
                        raise InputError(path, "has changed since it was read; nothing is changed")
                    replaced.append((backup, path))
                    changed.replace(path)
            except BaseException:
                for backup, path in replaced:
                    backup.replace(path)
                raise
            finally:
                for each in staged:
                    each.unlink(missing_ok=True)


def _stage(path: Path, content: bytes, staged: list[Path]) -> Path:
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".kubesnug-", delete=False) as file:
        staged.append(Path(file.name))
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    shutil.copymode(path, file.name)
    with suppress(PermissionError):
        shutil.chown(file.name, path.stat().st_uid, path.stat().st_gid)
    return Path(file.name)
