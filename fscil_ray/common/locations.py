"""Where results go: a local folder, or one on any file system that pyarrow can reach."""

import uuid
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import SplitResult, quote, urlsplit

from fscil_ray.errors import UserError


@dataclass(frozen=True)
class RemotePath:
    """The part of Path's interface that the output folders use."""

    filesystem: Any
    path: PurePosixPath
    uri: SplitResult  # for display, without a password

    def __truediv__(self, name: str) -> "RemotePath":
        uri = self.uri._replace(path=f"{self.uri.path.rstrip('/')}/{quote(name)}")
        return replace(self, path=self.path / name, uri=uri)

    def __str__(self) -> str:
        return self.uri.geturl()

    @property
    def name(self) -> str:
        return self.path.name

    def with_name(self, name: str) -> "RemotePath":
        uri = self.uri._replace(path=self.uri.path.rstrip("/").rpartition("/")[0])
        return replace(self, path=self.path.parent, uri=uri) / name

    def exists(self) -> bool:
        return self.filesystem.get_file_info(str(self.path)).type.name != "NotFound"

    def iterdir(self) -> list["RemotePath"]:
        from pyarrow.fs import FileSelector

        children = self.filesystem.get_file_info(FileSelector(str(self.path), allow_not_found=True))
        return [self / child.base_name for child in children]

    def read_bytes(self) -> bytes:
        """An object store is asked for the size first, and the file may be replaced after that."""
        while True:
            with self.filesystem.open_input_stream(str(self.path)) as stream:
                content = stream.read()
            if len(content) == self.filesystem.get_file_info(str(self.path)).size:
                return content

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok or self.exists():
            self.filesystem.delete_file(str(self.path))

    def upload(self, source: Path) -> None:
        """Copies a local file or folder here.

        Through a draft, as an interrupted stream would be closed, and so stored, half full.
        """
        from pyarrow.fs import copy_files

        if source.is_dir():
            for child in source.iterdir():
                (self / child.name).upload(child)
            return
        draft = str(self.path.with_name(f".{uuid.uuid4().hex}.draft"))
        copy_files(str(source), draft, destination_filesystem=self.filesystem)
        self.filesystem.move(draft, str(self.path))


Location = Path | RemotePath
AnyPath = str | PathLike[str]


def locate(place: AnyPath | RemotePath) -> Location:
    """A local path comes back absolute."""
    if isinstance(place, RemotePath):
        return place
    text = str(place)
    if isinstance(place, Path) and text.startswith(("s3:/", "gs:/")):
        text = text.replace(":/", "://", 1)  # Path has merged the two slashes
    if "://" not in text:
        return Path(place).expanduser().resolve()

    from pyarrow.fs import FileSystem

    uri = urlsplit(text)
    if uri.password:
        uri = uri._replace(netloc=uri.netloc.rpartition("@")[2])
    try:
        filesystem, path = FileSystem.from_uri(text)
    except (OSError, ValueError, NotImplementedError) as error:
        reason = str(error).replace(text, uri.geturl())
        raise UserError(f"Cannot open {uri.geturl()}: {reason}") from None
    if filesystem.type_name == "local":
        return Path(path).resolve()
    return RemotePath(filesystem, PurePosixPath(path), uri)
