"""What tables and figures call things, and in what order. A user's names file can set both."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from fscil_ray.common.locations import AnyPath, locate
from fscil_ray.config.schema import Section, validate
from fscil_ray.config.sources import read_yaml
from fscil_ray.errors import UserError
from fscil_ray.reporting.tables.table import Cited, setting

BIBTEX_KEYS = r"^[\w:./+-]+(, ?[\w:./+-]+)*$"
WORDS = {
    "lr": "learning rate",
    "novel_accuracy": "new-class accuracy",
    "common_novel_accuracy": "common new-class accuracy",
    "hm_base_novel": "HM base/new",
    "hm_sessions": "HM sessions",
    "average_hm": "mean HM",
    "average_gacc": "gAcc",
    "inference_ms": "inference time in ms",
}


def in_words(key: str) -> str:
    """Turns the key of a setting, a metric or a loss into plain words."""
    last = key.removesuffix(".name").rpartition(".")[2]
    return WORDS.get(last) or " ".join(WORDS.get(word, word) for word in last.split("_"))


class Naming(Section):
    name: str | None = None
    cite: Annotated[str, Field(pattern=BIBTEX_KEYS)] | None = None


def _as_naming(value: Any) -> Any:
    return value if isinstance(value, Mapping) else {"name": value}


Namings = dict[str, Annotated[Naming, BeforeValidator(_as_naming)]]


class DisplayNames(Section):
    """The content of a names file. Whatever it leaves out keeps its own name."""

    methods: Namings = Field(default_factory=dict)
    data: Namings = Field(default_factory=dict)
    backbones: Namings = Field(default_factory=dict)
    settings: dict[str, str] = Field(default_factory=dict)
    losses: dict[str, str] = Field(default_factory=dict)

    def method(self, method: str) -> Cited:
        return shown(self.methods, method)

    def backbone(self, backbone: str) -> Cited:
        """Names a backbone. `resnet18` in the file also covers `resnet18.tv_in1k`."""
        architecture = backbone.partition(".")[0]
        is_covered = backbone not in self.backbones and architecture in self.backbones
        return shown(self.backbones, architecture if is_covered else backbone)

    def setting(self, key: str) -> str:
        return self.settings.get(key) or in_words(key)

    def loss(self, term: str) -> str:
        return self.losses.get(term) or in_words(term)

    def value(self, key: str, value: object) -> str:
        """Names a setting's value, which may be a method or a backbone."""
        if key == "method.name":
            return self.method(str(value))
        return self.backbone(str(value)) if key == "backbone" else setting(value)


NO_NAMES = DisplayNames()


def shown(namings: Namings, key: str) -> Cited:
    """Returns the display name of `key`, with any citation."""
    naming = namings.get(key, Naming())
    return Cited(naming.name or key, naming.cite)


def position(namings: Namings, key: str) -> int:
    """Returns the place of `key` in the file. What the file lacks comes last."""
    return list(namings).index(key) if key in namings else len(namings)


def read_names(source: AnyPath | Mapping[str, Any] | None) -> DisplayNames:
    """Reads a names file, or checks its content."""
    if source is None:
        return NO_NAMES
    content = source if isinstance(source, Mapping) else read_yaml(locate(source))
    try:
        return validate(DisplayNames, {key: group or {} for key, group in content.items()})
    except UserError as error:
        example = "methods: {mine: {name: Ours, cite: doe2027}}"
        raise UserError(f"In the names file: {error}\nAn example: {example}") from None
