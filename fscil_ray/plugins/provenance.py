"""What a folder keeps of the code that made it: the plugins' source, and the git commit."""

import subprocess
from contextlib import suppress
from pathlib import Path

from fscil_ray.common.files import write_bytes
from fscil_ray.plugins.carrying import registered_files
from fscil_ray.plugins.own_code import PLUGIN_PREFIX
from fscil_ray.storage.out_folder import PLUGINS, OutFolder


def note_provenance(folder: OutFolder) -> None:
    """Names the plugins in the manifest, with the commit of their repository or the current one."""
    files = registered_files()
    plugins = [file.path for name, file in files.items() if name.startswith(PLUGIN_PREFIX)]
    folder.manifest.plugins = [str(path) for path in plugins]
    folder.manifest.git_commit = _commit_of(plugins[0].parent if plugins else Path())


def keep_sources(folder: OutFolder) -> None:
    """Copies the users' files into the folder, as they were when they were loaded."""
    for name, file in registered_files().items():
        depth = len(name.split(".")) + (file.path.stem == "__init__")
        write_bytes(folder.path / PLUGINS / "/".join(file.path.parts[-depth:]), file.source)


def _commit_of(place: Path) -> str | None:
    """Returns the full hash, with `-dirty` after it if tracked files have changed since."""
    command = ["git", "describe", "--always", "--abbrev=40", "--exclude=*", "--dirty"]
    with suppress(OSError):  # git is not installed
        found = subprocess.run(command, cwd=place, capture_output=True, text=True)
        return found.stdout.strip() or None
    return None
