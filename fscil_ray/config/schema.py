"""The settings of an experiment. None means that the protocol, method or data decides."""

import codecs
import re
import reprlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from fscil_ray.common.messages import did_you_mean
from fscil_ray.errors import UserError


def _not_a_truth_value(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def true_as(number: float) -> BeforeValidator:
    """For a number that may also be given as `true`, or as `false` for zero."""
    return BeforeValidator(lambda value: number * value if isinstance(value, bool) else value)


def _in_seconds(value: Any) -> Any:
    part = r"(\d+\.?\d*) *([smhd]) *"
    if not isinstance(value, str) or value.replace(".", "", 1).isdigit():
        return _not_a_truth_value(value)
    if not re.fullmatch(f"({part})+", value.lower()):
        raise ValueError("write a time such as 90s, 20m, 1h30m or 2d")
    units = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
    return sum(float(count) * units[unit] for count, unit in re.findall(part, value.lower()))


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_numbers(value: Any) -> Any:
    """Several may be typed without their brackets."""
    return value.split(",") if isinstance(value, str) else _as_list(value)


def _by_edge(value: Any) -> dict[str, int | str]:
    """A margin as pixels, or as a percentage, for each edge that has one."""
    if isinstance(value, str) and ":" in value:
        value = dict(part.partition(":")[::2] for part in value.replace(" ", "").split(","))
    given = value if isinstance(value, Mapping) else dict.fromkeys(EDGES, value)
    amounts = {str(edge).lower(): str(amount).removesuffix("px") for edge, amount in given.items()}
    for edge, amount in amounts.items():
        is_amount = re.fullmatch(r"[0-9]+|[0-9]{1,2}(\.[0-9]+)?%", amount)
        if edge not in (*EDGES, "footer") or not is_amount:
            raise ValueError("write edges with pixels or shares, as in footer:31 or top:5%,left:8")
    return {e: int(a) if a.isdigit() else a for e, a in sorted(amounts.items()) if a != "0"}


def _black_and_white(value: Any) -> Any:
    if value in ("auto", "bits"):
        return value
    with suppress(TypeError, ValueError):
        black, white = map(float, _as_numbers(value))
        if black < white:
            return black, white
    raise ValueError("write auto, or the values of black and white, as in [0,4095]")


def _known_encoding(value: Any) -> str:
    try:
        "".encode(str(value))
    except LookupError:
        raise ValueError("write the name of a text encoding, such as cp1252") from None
    return codecs.lookup(str(value)).name


Whole = Annotated[int, BeforeValidator(_not_a_truth_value)]
Real = Annotated[float, BeforeValidator(_not_a_truth_value)]
Count = Annotated[Whole, Field(ge=1)]
Weight = Annotated[Real, Field(ge=0)]
Positive = Annotated[Real, Field(gt=0)]
Fraction = Annotated[Real, Field(gt=0, lt=1)]
Share = Annotated[Real, Field(ge=0, le=1)]
Pixels = Annotated[Whole, Field(ge=8, le=2048)]
Seconds = Annotated[float, BeforeValidator(_in_seconds), Field(ge=0)]
Switch = Annotated[bool | None, BeforeValidator(lambda value: None if value == "auto" else value)]
Device = Literal["auto", "cpu", "cuda"]
Resize = Literal["pad", "stretch", "crop", "trim"]
Precision = Literal["auto", "fp32", "bf16", "fp16", "int8"]
Margin = Annotated[dict[str, int | str], BeforeValidator(_by_edge)]
ValueRange = Annotated[
    Literal["auto", "bits"] | tuple[float, float], BeforeValidator(_black_and_white)
]
Counts = Annotated[tuple[Count, ...], BeforeValidator(_as_numbers), Field(min_length=1)]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_list), Field(min_length=1)]

EDGES = ("left", "top", "right", "bottom")
FROM_SCRATCH = ("cifar100", "miniimagenet")  # protocols whose classes ImageNet's weights have seen
SPEED_ONLY = {"share_gpus", "compile", "cuda_graphs"}  # a resumed command may change these

BRIEF = reprlib.Repr()
BRIEF.maxstring = 200


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,  # a command uses few of the methods
    )


class Reading(Section):
    """The settings that change an image's pixels. A model keeps them."""

    margin: Margin | None = None
    range: ValueRange | None = None  # of a deep image
    channels: Annotated[Counts, Field(max_length=3)] | None = None

    @property
    def changes(self) -> dict[str, Any]:
        """Those that differ from the defaults."""
        values = self.model_dump(mode="json", include=set(Reading.model_fields))
        return {name: value for name, value in values.items() if value and value != "auto"}


class DataSettings(Reading):
    path: str | None = None  # this and the next three are a table's columns
    label: Names | None = None
    group: Literal[False] | str | None = None
    split: Literal[False] | str | None = None
    sheet: str | None = None
    encoding: Annotated[str, BeforeValidator(_known_encoding)] | None = None
    images: str | None = None  # the folder in which a table's files are
    level: Counts | None = None  # of the folders that are the classes
    find_copies: bool | None = None

    @property
    def reading(self) -> Reading:
        return Reading(**self.changes)


AS_STORED, DATA_DEFAULTS = Reading(), DataSettings()


class ProtocolSettings(Section):
    name: str | None = None
    classes: Count | list[str] | None = None  # how many to use, or their names in order
    base_classes: Annotated[Whole, Field(ge=2)] | None = None
    base_samples: Count | None = None
    ways: Count | None = None
    shots: Count | None = None
    sessions: Annotated[Whole, Field(ge=0)] | None = None
    test_fraction: Fraction | None = None
    test_samples: Count | None = None  # the most to test on, of each class
    validation_fraction: Fraction = 0.2
    index_list: str | None = None  # a folder of session files
    taxonomy: str | None = None  # a CSV's column to balance the sessions over
    difficulty: bool | str | None = Field(None, union_mode="left_to_right")  # str: a backbone
    shuffle_classes: bool | None = None  # whether each seed has its own class order
    resize: Resize | None = None
    replay: bool | None = None
    seed: Annotated[Whole, Field(ge=0)] = 0


class TrainSettings(Section):
    epochs: Count | None = None
    batch_size: Annotated[Whole, Field(ge=2)] | None = None
    lr: Positive | None = None
    optimiser: Literal["sgd", "adamw"] | None = None
    schedule: Literal["steps", "cosine"] | None = None
    decay_at: tuple[Fraction, ...] | None = None
    decay: Fraction | None = None
    warm_up: Annotated[Real, Field(ge=0, lt=1)] | None = None
    momentum: Annotated[Real, Field(ge=0, lt=1)] | None = None
    weight_decay: Weight | None = None
    batch_norm: Literal["batch", "fixed"] | None = None


class MethodSettings(Section):
    """Further keys belong to the methods, which validate them."""

    model_config = ConfigDict(extra="allow")
    name: str | Annotated[list[str], Field(min_length=1)] = "calibrated"

    @property
    def names(self) -> list[str]:
        return [self.name] if isinstance(self.name, str) else list(dict.fromkeys(self.name))


class Config(Section):
    backbone: str | None = None
    pretrained: bool | str | None = Field(None, union_mode="left_to_right")  # str: a weights file
    image_size: Pixels | None = None
    mean: tuple[Real, Real, Real] | None = None  # of each colour, to normalise the images by
    std: tuple[Positive, Positive, Positive] | None = None
    seeds: Annotated[Count, Field(le=1000)] = 1
    draws: Annotated[Count, Field(le=10_000)] | None = None
    workers: Count = 1
    device: Device = "auto"
    share_gpus: Switch = None
    precision: Precision = "auto"
    compile: Switch = None
    cuda_graphs: Switch = None
    validation_curve: Switch = None
    data: DataSettings = DATA_DEFAULTS
    protocol: ProtocolSettings = ProtocolSettings()
    train: TrainSettings = TrainSettings()
    method: MethodSettings = MethodSettings()


def keys_of(model: type[BaseModel], prefix: str = "") -> list[str]:
    """Every dotted key that the model accepts."""
    keys = []
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            keys += keys_of(type(field.default), f"{prefix}{name}.")
        else:
            keys.append(prefix + name)
    return keys


def unknown_key(key: str, known: list[str]) -> str:
    """Returns the message for a key that no setting has, with the nearest one that exists."""
    ending = key.rpartition(".")[2]
    same_ending = [name for name in known if name.rpartition(".")[2] == ending]
    hint = f" Did you mean '{same_ending[0]}'?" if same_ending else did_you_mean(key, known)
    return f"Unknown setting '{key}'." + (hint or f" The settings are: {', '.join(known)}.")


Model = TypeVar("Model", bound=BaseModel)


def validate(model: type[Model], values: Mapping[str, Any], prefix: str = "") -> Model:
    """Builds the model, or raises a UserError with one line for each wrong key."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        known = keys_of(model, prefix)
        problems: dict[str, str] = {}
        for problem in error.errors():
            location = prefix + ".".join(map(str, problem["loc"]))
            if problem["type"] == "extra_forbidden":
                problems[location] = unknown_key(location, known)
                continue
            # A union adds its member's name to the location, and fails once for each member.
            key = next((key for key in known if f"{location}.".startswith(f"{key}.")), location)
            reason = problem["msg"].removeprefix("Value error, ")
            given = "" if problem["type"] == "missing" else f"={BRIEF.repr(problem['input'])}"
            problems.setdefault(key, f"{key}{given}: {reason}.")
        raise UserError("\n".join(problems.values())) from None
