"""Input past a stated limit is refused in a process with little memory and processor time."""

import os
import resource
import struct
import subprocess
import sys
import zlib

import pytest
import tifffile

from fscil_ray.errors import UserError
from fscil_ray.search.space import read_space

MOST_BYTES, MOST_CPU_SECONDS = 2**30, 60
READ = """
import sys
from pathlib import Path
from fscil_ray.config.sources import read_yaml
from fscil_ray.data.images.squares import read_square
from fscil_ray.data.layouts.listing import list_images
path = Path(sys.argv[1])
picture = lambda path: read_square(path, 8, "pad")
try:
    {".yaml": read_yaml, ".png": picture}.get(path.suffix, list_images)(path)
except ValueError as error:
    print(error)
"""


def huge_png(file):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = b"IHDR" + struct.pack(">IIBBBBB", 20_000, 20_000, 16, 2, 0, 0, 0)
    file.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(b"\0")))


def linked_folders(root):
    """130 x 130 x 130 files, without making them."""
    for folder, target in ((root, ".a"), (root / ".a", "../.b"), (root / ".b", "missing")):
        folder.mkdir()
        for number in range(130):
            (folder / f"{number}.jpg").symlink_to(target)


def a_class_an_image(file):
    rows = (f"{'a/../' * (n // 160)}a/{n % 160},{n}" for n in range(25_001))
    (file.parent / "a").mkdir()
    for number in range(160):
        (file.parent / f"a/{number}").touch()
    file.write_text("\n".join(["path,label", *rows]))


ALIASES = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.png", huge_png, "250 megapixels"),
        ("b.png", lambda f: tifffile.imwrite(f, shape=(40_000, 40_000), dtype="H"), "megapixels"),
        ("folder", linked_folders, "2,000,000 files"),
        ("a.csv", lambda f: f.write_text("path,label\n" + "a.jpg,b\n" * 2_100_000), "2,000,000"),
        ("b.csv", lambda f: f.touch() or os.truncate(f, 2 * 10**9), "1 GB"),
        ("c.csv", a_class_an_image, "the limit is 25,000"),
        ("a.yaml", lambda f: f.write_text(ALIASES), "100,000 values"),
        ("b.yaml", lambda f: f.write_text("a: &a [*a]"), "100,000 values"),
        ("c.yaml", lambda f: f.write_text("a: " + "[" * 2000), "too deeply"),
        ("d.yaml", lambda f: f.touch() or os.truncate(f, 2 * 10**9), "2 MB"),
    ],
)
def test_a_file_past_a_limit(name, write, message, tmp_path):
    def capped():
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (MOST_CPU_SECONDS, MOST_CPU_SECONDS))

    write(tmp_path / name)
    command = [sys.executable, "-c", READ, tmp_path / name]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    assert message in subprocess.check_output(
        command, text=True, preexec_fn=capped, env=environment
    )


def steps(count):
    return {"low": 0.1, "high": 0.9, "steps": count}


CONDITIONAL = {"choices": [1], "when": {"method.tau": 0.1, "method.scale": 0.1, "train.lr": 0.1}}
THREE = dict.fromkeys(("method.tau", "method.scale", "train.lr"), steps(1000))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"search": {"train.epochs": list(range(1, 5000))}}, "at most 1000 items"),
        ({"search": {"method.tau": steps(10**9)}}, "less than or equal to 1000"),
        ({"tied": {"a": [{"train.epochs": n} for n in range(1, 5000)]}}, "limit is 1,000"),
        ({"search": THREE, "sampler": "grid"}, "the limit is 100,000"),
        ({"search": THREE | {"seeds": CONDITIONAL}}, "100,000 combinations"),
        ({"search": THREE, "trials": 10**9}, "less than or equal to 100000"),
    ],
)
def test_a_search_space_past_a_limit(content, message):
    with pytest.raises(UserError, match=message) as caught:
        read_space(content, {})
    assert len(str(caught.value)) < 500
