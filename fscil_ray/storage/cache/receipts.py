"""Receipts, which show that the cache wrote an entry, and what it wrote.

An entry's receipt is a folder of empty files, whose names say everything: a power cut can leave a
file full of zeros, but cannot change its name.
"""

import logging
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from fscil_ray.storage.cache.keys import key_of

READ_BYTES = 2**20
TICK_NS = 20_000_000  # two changes to a file within one tick of its clock would leave one time

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Receipt:
    folder: Path
    entry: Path

    def issue(self, draft: Path) -> None:
        """Records a draft's size and checksum.

        Call it before the draft takes the entry's place, so that no entry is ever without.
        """
        self._note(_checksum(draft))

    def holds(self) -> bool:
        """Whether the entry is there, with the content that was written.

        It is read through only if it has changed, or the machine restarted, since the last time.
        """
        try:
            facts = self.entry.stat()
            state = key_of(facts.st_ino, facts.st_size, facts.st_ctime_ns, _boot_time())
            if (self.folder / f"intact-{state}").exists():
                return True
            if not self.folder.exists() or (self.folder / f"damaged-{state}").exists():
                return False
            is_intact = (self.folder / _checksum(self.entry)).exists()
        except FileNotFoundError:
            return False
        if not is_intact:
            log.info(f"{self.entry} is damaged, and is computed again.")
        if time.time_ns() - facts.st_ctime_ns > TICK_NS:
            with suppress(OSError):  # a full disk only costs the next look its time
                self._note(f"{'intact' if is_intact else 'damaged'}-{state}")
        return is_intact

    def _note(self, name: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / name).touch()


def _checksum(path: Path) -> str:
    checksum = 0
    with path.open("rb") as file:
        while part := file.read(READ_BYTES):
            checksum = zlib.crc32(part, checksum)
        return f"written-{file.tell()}-{checksum:08x}"


@cache
def _boot_time() -> int:
    return round(psutil.boot_time())
