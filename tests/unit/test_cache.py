import json
import os
import random
import subprocess
import sys
import time

import pytest

from fscil_ray.errors import UserError
from fscil_ray.storage.cache import receipts
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.storage.cache.eviction import size_limit, trim
from fscil_ray.storage.cache.keys import key_of
from fscil_ray.storage.cache.mirror import Mirror, Origin

A, B, C = (key_of(letter) for letter in "abc")


def stored(cache, key, age):
    """A model of 100 bytes, with 50 of embeddings."""
    names = {f"models/{key}.safetensors": 100, f"embeddings/{key}-0f/{key}.safetensors": 50}
    for name, size in names.items():
        cache.write(name, bytes(size))
        for path in (cache.root / name, (cache.root / name).parent):
            os.utime(path, (1e9 - age, 1e9 - age))


def keys_left(cache):
    models, embeddings = (
        {path.name[:32] for path in cache.root.glob(f"{kind}/*")}
        for kind in ("models", "embeddings")
    )
    assert models == embeddings
    return models


def test_what_was_used_longest_ago_goes_first_and_a_model_takes_its_embeddings(cache):
    for key, age in ((A, 3), (B, 2), (C, 1)):
        stored(cache, key, age)
    with cache.tenancy() as command:
        command.keep("run", [A])
    assert trim(cache, 450) == 0
    assert trim(cache, 449) == 150 and keys_left(cache) == {A, C}


def test_a_running_command_keeps_its_entries_and_a_killed_one_does_not(cache):
    for key in (A, B, C):
        stored(cache, key, 0)
    program = (
        "import time; from fscil_ray.storage.cache.cache_folder import Cache\n"
        "with Cache.open().tenancy() as command:\n"
        f"    command.keep('run', ['{B}']); print(flush=True); time.sleep(99)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        trim(cache, 0)
        left = keys_left(cache)
        other.kill()
    assert left == {B}
    trim(cache, 0)
    assert keys_left(cache) == set() and not any(cache.books("scratch").iterdir())


def test_the_command_shows_and_clears_the_cache_but_no_file_of_a_user(cache):
    def command(*options):
        arguments = [sys.executable, "-m", "fscil_ray", "cache", *options]
        return subprocess.run(arguments, capture_output=True, text=True, check=True).stdout

    stored(cache, A, 0)
    precious = ["models/thesis.safetensors", f"models/{B}.safetensors", f"models/{B}/thesis.pth"]
    precious += [f"{folder}/{C}/notes.txt" for folder in ("scratch", "compiled", "embeddings")]
    precious += [f"embeddings/{A}-0f/notes.txt", f"locks/{C}", f"packs/.{C}.draft"]
    for name in precious:
        (cache.root / name).parent.mkdir(parents=True, exist_ok=True)
        (cache.root / name).write_text("mine")
    assert json.loads(command("--json"))["kinds"]["models"] == {"entries": 1, "bytes": 100}
    (cache.root / f"packs/.fscil-{C}.draft").write_bytes(bytes(7))  # as a killed command leaves it
    assert "Freed 157 bytes." in command("--clear")
    assert all((cache.root / name).read_text() == "mine" for name in precious)


def test_an_entry_is_read_through_once_and_again_after_any_change(cache, monkeypatch):
    read, checksum = [], receipts._checksum
    cache.write(name := f"models/{A}.safetensors", b"weights")
    monkeypatch.setattr(receipts, "_checksum", lambda path: read.append(1) or checksum(path))
    time.sleep(2 * receipts.TICK_NS / 1e9)
    assert cache.has(name) and cache.has(name) and len(read) == 1
    monkeypatch.setattr(receipts, "_boot_time", lambda: 1)
    assert cache.has(name) and len(read) == 2
    before = cache.fetch(name).stat()
    cache.fetch(name).write_bytes(b"weig\0\0\0")
    os.utime(cache.fetch(name), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not cache.has(name) and cache.names("models") == []


def test_the_limit_is_read_as_people_write_it(monkeypatch):
    for text, size in {"20GB": 20e9, "1.5 gb": 1.5e9, "2G": 2e9, "1GiB": 2**30, "0": 0}.items():
        monkeypatch.setenv("FSCIL_CACHE_LIMIT", text)
        assert size_limit() == size
    monkeypatch.setenv("FSCIL_CACHE_LIMIT", "lots")
    with pytest.raises(UserError, match="such as 20GB"):
        size_limit()


def test_a_node_writes_to_the_driver_and_copies_each_version_once(cache, tmp_path, monkeypatch):
    monkeypatch.setattr("fscil_ray.storage.cache.mirror.PART_BYTES", 1000)
    name, chance = f"models/{A}.safetensors", random.Random(0)
    with cache.tenancy() as driver:
        origin = Origin(driver.root, driver.tenant)
        writer, reader = (
            Mirror(tmp_path / node, at_origin=lambda request: request(origin)) for node in "ab"
        )
        for size in (2500, 3000):
            writer.write(name, content := chance.randbytes(size))
            assert cache.fetch(name).read_bytes() == content
            copy = reader.fetch(name)
            assert copy.read_bytes() == content and copy.is_relative_to(tmp_path / "b")
            assert reader.fetch(name).stat().st_ino == copy.stat().st_ino
            copy.write_bytes(bytes(size))
            assert reader.fetch(name).read_bytes() == content
        monkeypatch.setenv("FSCIL_CACHE_LIMIT", "5000")
        monkeypatch.setattr("fscil_ray.storage.cache.mirror.IN_USE_SECONDS", 0)
        writer.write(name, bytes(4000))
        reader.fetch(name)
    assert len(Cache(tmp_path / "b").names("copies")) == 1
