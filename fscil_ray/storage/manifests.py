"""What `manifest.json` records of a run or a sweep. A default is for what older releases omit."""

import platform
from importlib.metadata import version
from typing import Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from fscil_ray.common.files import read_json
from fscil_ray.common.locations import Location
from fscil_ray.errors import UserError
from fscil_ray.version import VERSION

MANIFEST = "manifest.json"
PACKAGES = ("torch", "timm", "ray", "optuna", "pyarrow", "pillow")


def installed_versions() -> dict[str, str]:
    """Returns the versions of Python and of the packages that results depend on."""
    own = {"python": platform.python_version(), "fscil-ray": VERSION}
    return own | {package: version(package) for package in PACKAGES}


class Hardware(BaseModel):
    """The platform and the processor are the driver's."""

    platform: str = ""
    cpu: str = ""
    gpu: str | None = None
    placement: str = ""


class MethodFacts(BaseModel):
    """One method as a run used it, with its defaults filled in."""

    title: str | None = None
    version: int | str = 1  # of its code
    backbone: str | None = None
    pretrained: bool | None = None
    image_size: int | None = None
    precision: Literal["fp32", "bf16", "fp16", "int8"] | None = None
    trains_in_sessions: bool = False
    settings: dict[str, Any] = {}
    train: dict[str, Any] | None = None  # its recipe, if it trains
    published: dict[str, Any] | None = None  # its paper's figures, and how the run departs


class Origin(BaseModel):
    """A command whose results a later one has extended."""

    methods: list[str]
    seeds: int
    draws: int | None
    versions: dict[str, str]
    hardware: Hardware
    git_commit: str | None


class Manifest(BaseModel):
    """`identity` has all that the results depend on, by dotted key. It decides what may resume."""

    latest_format: ClassVar[int]

    kind: str
    format_version: int
    finished: bool = False
    identity: dict[str, Any]
    versions: dict[str, str] = Field(default_factory=installed_versions)
    data: str = ""
    hardware: Hardware = Hardware()
    notes: list[str] = []
    plugins: list[str] = []  # the files that `--plugin` named
    git_commit: str | None = None
    earlier_defaults: bool = True  # batch statistics in training, and no weights for parts


class RunManifest(Manifest):
    latest_format: ClassVar[int] = 1

    kind: Literal["run"] = "run"
    format_version: int = latest_format
    methods: dict[str, MethodFacts] = {}
    earlier: list[Origin] = []


class SweepManifest(Manifest):
    latest_format: ClassVar[int] = 2

    kind: Literal["sweep"] = "sweep"
    format_version: int = latest_format
    searched: list[str] = []  # the settings and tied groups
    trials: int = 0  # how many were asked for
    time_budget: float | None = None
    pruning: dict[str, Any] | None = None
    tested: int | Literal["all"] = 3


Kind = TypeVar("Kind", bound=Manifest)


def read_manifest(folder: Location, *kinds: type[Kind]) -> Kind:
    """The folder's manifest, which must be of one of these kinds. Raises UserError otherwise."""
    by_name = {kind.model_fields["kind"].default: kind for kind in kinds}
    wanted = " or ".join(by_name)
    try:
        stored = read_json(folder / MANIFEST)
        found, format_version = str(stored["kind"]), int(stored["format_version"])
    except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError) as error:
        problem = f"has no readable {MANIFEST}" if folder.exists() else "does not exist"
        raise UserError(f"{folder} is not a {wanted}'s folder: it {problem}.") from error
    except OSError as error:
        raise UserError(f"Cannot read {folder}: {error}") from error
    if found not in by_name:
        raise UserError(f"{folder} holds a {found}, not a {wanted}.")
    if format_version > by_name[found].latest_format:
        raise UserError(f"{folder} was written by a later release. Upgrade fscil-ray to open it.")
    if format_version < by_name[found].latest_format:
        raise UserError(f"{folder} has format {format_version}, which no release has written.")
    try:
        return by_name[found].model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise UserError(f"{folder / MANIFEST} is damaged at '{where}': {first['msg']}.") from error
