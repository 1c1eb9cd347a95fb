"""A run's last-session predictions, as confusion matrices and as right or wrong for each image."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from fscil_ray.errors import UserError
from fscil_ray.storage.run_folder import Run

NAMES = ["method", "path", "label", "predicted"]


@dataclass(frozen=True, eq=False)
class Answers:
    """One method's."""

    labels: np.ndarray  # (images,): class numbers
    correct: np.ndarray  # (seeds, draws, images), and False throughout a seed that failed
    confusion: np.ndarray  # (true, predicted), summed over seeds and draws


def read_answers(run: Run, tests: pa.Table) -> dict[str, Answers]:
    """Reads each method's answers, with the images in the order of `tests`, the split's rows."""
    classes, methods = run.manifest.identity["protocol.classes"], list(run.manifest.methods)
    labels, paths = _places(tests["label"], classes), tests["path"].to_pylist()
    seeds, draws = (compute.max(run.summary[axis]).as_py() + 1 for axis in ("seed", "draw"))
    correct = np.zeros((len(methods), seeds, draws, len(paths)), bool)
    confusion = np.zeros((len(methods), len(classes), len(classes)), np.int64)
    for rows in _predictions(run):
        method, image = _decoded(rows["method"], methods), _decoded(rows["path"], paths)
        true, said = _decoded(rows["label"], classes), _decoded(rows["predicted"], classes)
        correct[method, rows["seed"].to_numpy(), rows["draw"].to_numpy(), image] = true == said
        np.add.at(confusion, (method, true, said), 1)
    return {name: Answers(labels, correct[n], confusion[n]) for n, name in enumerate(methods)}


def _predictions(run: Run) -> Iterator[pa.RecordBatch]:
    """There can be tens of millions, so they come in batches, with codes for names."""
    path = run.folder / "predictions.parquet"
    try:
        file = parquet.ParquetFile(pa.BufferReader(path.read_bytes()), read_dictionary=NAMES)
        yield from file.iter_batches(columns=[*NAMES, "seed", "draw"])
    except (OSError, pa.ArrowInvalid) as error:
        raise UserError(f"Cannot read {path}: {error}") from error


def _places(names: pa.Array, known: list[str]) -> np.ndarray:
    return compute.index_in(names, pa.array(known)).to_numpy()


def _decoded(codes: pa.DictionaryArray, known: list[str]) -> np.ndarray:
    return _places(codes.dictionary, known)[codes.indices.to_numpy()]
