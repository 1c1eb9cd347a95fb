"""What lies around the training: further draws, decoding, and a job of ten times the size."""

from pathlib import Path
from typing import Annotated

from typer import Option

from benchmarks.measure import hardware, measure, measure_run, scratch
from benchmarks.photos import photos
from benchmarks.training import UNTRAINED
from fscil_ray.distributed.resource_limits import granted_cpus
from fscil_ray.reporting.console.printing import show
from fscil_ray.reporting.tables.table import table

FEW_DRAWS, MANY_DRAWS = 5, 1005
PACKING = """
import sys, time, pathlib
from fscil_ray.storage.cache.cache_folder import Cache
from fscil_ray.data.catalog import read_catalog
from fscil_ray.data.pack import build_pack
started, cores = time.perf_counter(), int(sys.argv[2])
build_pack(read_catalog(pathlib.Path(sys.argv[1]), cores), 224, "pad", Cache.open(), cores=cores)
print(time.perf_counter() - started)
"""


def draws(
    data: Annotated[Path | None, Option(help="41 classes. Default: generated.")] = None,
) -> None:
    """A further draw of SAVC's prototypes under emds7, from its choice of shots to its tables."""
    settings = UNTRAINED | {"method.name": "savc", "protocol.name": "emds7", "image_size": 16}
    settings |= {"train.epochs": 1}
    rows = []
    with scratch() as folder:
        data = data or photos(folder, 41, 200, (32, 32))
        measure_run(data, settings | {"draws": MANY_DRAWS}, folder)
        for interface in ("CLI", "Python"):
            few, many = (
                measure_run(data, settings | {"draws": count}, folder, interface)[0].seconds
                for count in (FEW_DRAWS, MANY_DRAWS)
            )
            each = 1000 * (many - few) / (MANY_DRAWS - FEW_DRAWS)
            rows.append([interface, f"{few:.1f}", f"{many:.1f}", f"{each:.1f}"])
    headers = ["", f"{FEW_DRAWS} draws, s", f"{MANY_DRAWS} draws, s", "ms a draw"]
    show([table(f"Runs with everything cached: {hardware()}", headers, rows)])


def packing() -> None:
    """Photographs of 500 x 375 pixels, decoded to 224."""
    rows = []
    with scratch() as folder:
        for each, cores in ((100, 1), (100, granted_cpus()), (1000, granted_cpus())):
            data = photos(folder, 10, each)
            measured = measure("-c", PACKING, data, cores, cold=True, on_host=True)
            rate = 10 * each / float(measured.output)
            rows.append([10 * each, cores, f"{rate:.0f}", f"{measured.gigabytes:.2f}"])
    show([table(f"Packing: {hardware()}", ["images", "cores", "images/s", "peak GB"], rows)])


def growth() -> None:
    """One epoch of `cosine` on a tiny network, so that the costs around it show."""
    settings = UNTRAINED | {"method.name": "cosine", "backbone": "test_resnet", "image_size": 32}
    settings |= {"train.epochs": 1, "protocol.ways": 10}
    rows, measured = [], []
    with scratch() as folder:
        for classes in (100, 1000):
            data = photos(folder, classes, 100, (32, 32))
            given = settings | {"protocol.base_classes": classes // 2}
            measured.append(measure_run(data, given, folder, cold=True, on_host=True)[0])
            costs = (f"{measured[-1].seconds:.0f}", f"{measured[-1].gigabytes:.2f}")
            rows.append([f"{100 * classes:,}", classes, classes // 20, *costs])
    small, large = measured
    ratios = (large.seconds / small.seconds, large.gigabytes / small.gigabytes)
    rows.append(["10x", "10x", "10x", *(f"{ratio:.1f}x" for ratio in ratios)])
    headers = ["images", "classes", "sessions", "wall, s", "peak GB"]
    show([table(f"Whole runs from a cold cache: {hardware()}", headers, rows)])
