"""Finds the file that a table or a list means, however another machine spelled its path."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from fscil_ray.data.layouts.entries import class_name
from fscil_ray.data.layouts.walking import files_below, is_image_name

ADDRESS = re.compile(r"[a-z][a-z0-9]+://", re.IGNORECASE)
FROM_ELSEWHERE = re.compile(r"/|[a-z][a-z0-9]*:/", re.IGNORECASE)  # absolute, or an address
# Label Studio serves files under these, and puts a code before an upload's name.
LABEL_STUDIO = re.compile(r".*/data/local-files/\?d=|.*/data/upload/(\d+/)?[0-9a-f]{8}-")

MOST_NAMESAKES = 50  # that are kept of one ending; two already make it ambiguous


class FileFinder:
    """Gives paths from `root`. `folder` is where the images are, and may be `root` itself."""

    def __init__(
        self,
        root: Path,
        folder: str = "",
        other_starts: Sequence[Path] = (),
        embedded: Collection[str] = (),
    ) -> None:
        self.root, self.folder, self.embedded = root, folder.replace("\\", "/"), embedded
        self.other_starts = [start for start in other_starts if start != root]

    def find(self, written: str) -> list[str]:
        """Every file that fits equally well."""
        if written in self.embedded:
            return [written]
        path = written.replace("\\", "/")
        if exact := self._exactly(path):
            return exact
        if ADDRESS.match(path) or LABEL_STUDIO.match(path):
            path = unquote(LABEL_STUDIO.sub("/", path).partition("?")[0])
        return [PurePosixPath(self.folder, file).as_posix() for file in self._loosely(path)]

    def _exactly(self, path: str) -> list[str]:
        own = PurePosixPath(self.folder, path).as_posix()
        found = [own] if _is_file(self.root / own) else []
        if self.folder or own.startswith("/"):
            return found
        found += [str(start / own) for start in self.other_starts if _is_file(start / own)]
        # A table is often kept in a folder of its own, beside that of the images.
        if not found and "/" in own and _is_file(self.root.parent / own):
            return [f"../{own}"]
        return found

    def _loosely(self, path: str) -> list[str]:
        """The files with the longest common ending, in any letter case and accent form."""
        parts, suffix = _split(path)
        for start in range(len(parts)):
            ending = "/".join(parts[start:])
            if not (by_suffix := self._by_ending.get(ending)):
                continue
            files = [file for own, file in by_suffix if suffix in ("", own)]
            if start and parts[start - 1] in self._folder_names:
                return []  # its folder is here, so the namesake in another is a different image
            whole = [file for file in files if file.count("/") == ending.count("/")]
            # Only a path from another machine may disagree with the file about its folders.
            return whole if whole or (start and not FROM_ELSEWHERE.match(path)) else files
        return []

    @cached_property
    def _files(self) -> list[str]:
        files = files_below(self.root / self.folder, lenient=True)
        return [file for file in files if is_image_name(file)]

    @cached_property
    def _by_ending(self) -> dict[str, list[tuple[str, str]]]:
        """Each file with its extension, under every ending of its path without that."""
        found: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for file in self._files:
            parts, suffix = _split(file)
            for start in range(len(parts)):
                namesakes = found["/".join(parts[start:])]
                if len(namesakes) < MOST_NAMESAKES or not start:
                    namesakes.append((suffix, file))
        return found

    @cached_property
    def _folder_names(self) -> set[str]:
        return {name for file in self._files for name in _split(file)[0][:-1]}


def _split(path: str) -> tuple[list[str], str]:
    """A path's folders and its name, and apart from them any image's extension."""
    key = class_name(path).casefold()
    stem, suffix = key.rsplit(".", 1) if is_image_name(key) else (key, "")
    return [part for part in stem.split("/") if part not in ("", ".")], suffix


def _is_file(path: Path) -> bool:
    with suppress(OSError):  # a cell may be too long for a file's name
        return path.is_file()
    return False
