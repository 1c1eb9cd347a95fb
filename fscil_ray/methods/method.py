"""What a method is: its settings, its base stages, its embedding and its head."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_serializer
from torch import Tensor
from torch.nn.functional import normalize

from fscil_ray.config.schema import Section, Whole, true_as
from fscil_ray.config.sources import Settings
from fscil_ray.methods.heads.prototypes import PrototypeHead
from fscil_ray.methods.heads.whitened import CalibratedHead
from fscil_ray.plugins.own_parts import versions_of
from fscil_ray.training.backbones.backbone import Backbone, BackboneSpec
from fscil_ray.training.backbones.descriptors import descriptors
from fscil_ray.training.objective import Objective, Stage, Task
from fscil_ray.training.recipe import Recipe
from fscil_ray.training.views.symmetries import ALL_VIEWS, Views, symmetric_views

# A method's `status`: what it has been checked against.
MATCHES_CODE = "matched to official code"  # by its numbers in tests/official
MATCHES_CODE_AND_FIGURE = f"{MATCHES_CODE} and a published figure"  # by a run in docs/accuracy.md
OUR_READING = "our reading"


@dataclass(frozen=True)
class Circumstances:
    """What a method's defaults may depend on. Nothing here comes from a test image."""

    image_size: int
    grey: bool
    replay: bool  # whether the protocol lets a session use data of earlier ones
    pretrained: bool
    base_classes: int
    base_samples: int
    new_classes: int  # how many are to come
    ways: int
    shots: int
    earlier_defaults: bool = False  # whether its results join some from before release 0.3


Measure = Callable[[Backbone, Tensor], Tensor]  # of a batch of (images, 3, H, W)


@dataclass(frozen=True)
class Tryout:
    """A few images of the base session, for a method to try its settings on."""

    sides: list[int]  # each one's longer side, in pixels as stored
    labels: Tensor
    measure: Callable[[Measure], Tensor]  # applies a measure to all of them


@dataclass(frozen=True)
class Chooser:
    """Turns a tryout at this image size into settings, which include `image_size`."""

    choose: Callable[[Tryout], Settings]
    image_size: int
    version: int  # part of a cache key


class Method(Section):
    """A subclass's fields are its `method.*` settings. docs/extending.md has an example."""

    name: ClassVar[str]
    citation: ClassVar[str] = ""
    stores: ClassVar[str] = "a prototype a class"  # between sessions, besides the backbone
    status: ClassVar[str] = OUR_READING
    departures: ClassVar[str] = ""  # from its official code, or else from its paper
    version: ClassVar[int | str] = 1  # part of the cache keys: raise it when the numbers change
    recipe: ClassVar[Recipe | None] = None  # for a pretrained backbone; None trains nothing
    default_backbone: ClassVar[str | None] = None  # None leaves it to the protocol
    needs_vit: ClassVar[bool] = False
    head_settings: ClassVar[set[str]] = set()  # changing these needs no new base model
    # Own settings that must suit a general one, so that a sweep checks each pair before it starts.
    checked_against: ClassVar[dict[str, str]] = {}
    # Own settings that, once given, keep a protocol's recipe from changing another.
    implies: ClassVar[dict[str, str]] = {}
    band_cutoff: ClassVar[str | None] = None  # the setting that divides frequencies, for reports
    has_session_training: ClassVar[bool] = False
    replays: ClassVar[bool] = False  # whether a session reads images of earlier ones
    # Settings that keys and files name only when they are on, so that those without still match.
    add_ons: ClassVar[set[str]] = {"adapter"}
    unnamed_add_ons: ClassVar[set[str]] = set()  # the same, but left out of its full name

    views: Views | None = None
    head: Literal["own", "calibrated"] = "own"
    adapter: Annotated[Whole, Field(ge=0, le=4096), true_as(64)] = 0  # its width

    @model_serializer(mode="wrap")
    def _without_idle_add_ons(self, dump: Any) -> dict[str, Any]:
        fields = type(self).model_fields
        idle = {key: fields[key].default for key in self.add_ons | self.unnamed_add_ons}
        return {k: v for k, v in dump(self).items() if k not in idle or v != idle[k]}

    def adapted(self, circumstances: Circumstances) -> Self:
        """Returns this method with its open settings filled."""
        return self

    def filled(self, **defaults: object) -> Self:
        """Returns this method with these values for the settings that are still None."""
        return self.model_copy(
            update={k: v for k, v in defaults.items() if getattr(self, k) is None}
        )

    def defaults_on(self, backbone: str) -> Settings:
        """The settings that it needs on this backbone, unless the user gives others."""
        return {}

    def crop_sizes(self) -> list[int]:
        """The sizes, other than the image's, that the backbone must accept."""
        return []

    def check_backbone(self, spec: BackboneSpec) -> None:
        """Raises UserError for a backbone that does not suit its settings."""

    def describe(self) -> str:
        """The adapted settings that a user should know of."""
        return ""

    def base_recipe(self) -> Recipe | None:
        return self.recipe

    def equip(self, backbone: Backbone, classes: int) -> None:
        """Puts on `backbone.extra` the layers that must outlast the base session."""

    def stages(self, recipe: Recipe) -> list[Stage]:
        """Returns the base session's stages. `recipe` already has the user's changes."""
        return [Stage(recipe, self.objective)]

    def scaled(self, later: Recipe, first: Recipe) -> Recipe:
        """A later stage's recipe, shortened as `train.epochs` has shortened the first's."""
        return replace(later, epochs=max(1, round(later.epochs * first.length)))

    def shrunk(self, recipe: Recipe, share: float) -> Settings:
        """The settings that cut a step of this stage to `share` of its memory."""
        return {"train.batch_size": max(2, int(share * recipe.batch_size))}

    def shrunk_sessions(self, images: int) -> Settings:
        """The settings that cut a step of a session that trains to this many images."""
        return {}

    def session_step_images(self, images: int) -> int:
        """The images in a step of a session that has this many, if it has a batch size at all."""
        return 0

    def objective(self, backbone: Backbone, task: Task) -> Objective:
        raise NotImplementedError

    def features(self, backbone: Backbone, images: Tensor) -> Tensor:
        """What its own head works on: (images, 3, H, W) -> (images, N, width)."""
        return backbone(images[:, None])

    def own_head(self) -> PrototypeHead:
        return PrototypeHead()

    # The runner calls the rest, which a method leaves as they are.

    @property
    def learns_in_sessions(self) -> bool:
        """Whether a session changes the backbone."""
        return False

    @property
    def takes_all_images(self) -> bool:
        """Whether a session gets all training images of a new class, rather than its shots."""
        return False

    @property
    def full_name(self) -> str:
        """The name, with any part that is not the method's own."""
        parts = [key for key in sorted(self.add_ons) if getattr(self, key)]
        if self.head != type(self).model_fields["head"].default:
            parts.append("the calibrated head")
        return f"{self.name} with {' and '.join(parts)}" if parts else self.name

    def caveat(self, state: Mapping[str, Tensor]) -> str | None:
        """What a user should know of a head that has learned this state."""
        if self.head == "calibrated" and "whitening" not in state:
            return "Too few images to learn how a class varies, so it goes without whitening."
        return None

    @property
    def first_stage(self) -> "Method | None":
        """Another method whose base model is just what this one's first stage would give."""
        return None

    @property
    def own_parts(self) -> list[str]:
        """The names of the parts from users' plugins that its settings choose."""
        return []

    @property
    def model_settings(self) -> dict[str, object]:
        """The settings that its base model depends on."""
        settings = self.model_dump(exclude={"views", "head", *self.head_settings})
        return settings | {f"code of {n}": code for n, code in versions_of(self.own_parts).items()}

    def takes_shortcuts(self, backbone: str | None) -> bool:
        """Whether, on this pretrained backbone, it is known to bear 8 bits and a first look."""
        return False

    def open_choice(self, backbone: str | None) -> Chooser | None:
        """What chooses its size and views from training images, on this pretrained backbone."""
        return None

    @property
    def second_backbone(self) -> str | None:
        """A further pretrained network, which it finds frozen at `backbone.extra.second`."""
        return None

    @property
    def view_set(self) -> Views:
        return self.views or ("all" if self.head == "calibrated" else "single")

    def descriptors(self, backbone: Backbone, images: Tensor) -> Tensor:
        return descriptors(backbone, images)

    def of_view(self, backbone: Backbone, images: Tensor) -> Tensor:
        """One pass of the network: (images, 3, H, W) -> (images, N, width)."""
        compute = self.descriptors if self.head == "calibrated" else self.features
        return compute(backbone, images)

    def over_views(
        self, of_view: Callable[[Tensor], Tensor], images: Tensor, part: slice = ALL_VIEWS
    ) -> Tensor:
        """Averages `of_view` over this part of each image's views."""
        if self.view_set == "single":
            return of_view(images)
        views = symmetric_views(images, self.view_set)[:, part]
        each = normalize(of_view(views.flatten(0, 1)), dim=-1)
        return each.unflatten(0, (-1, views.shape[1])).mean(1)

    def embed(self, backbone: Backbone, images: Tensor) -> Tensor:
        return self.over_views(partial(self.of_view, backbone), images)

    def calibrated_head(self) -> CalibratedHead:
        return CalibratedHead()

    def make_head(self, extra: Mapping[str, Tensor]) -> PrototypeHead:
        """Builds the head. `extra` is the state of the trained `backbone.extra`."""
        head = self.calibrated_head() if self.head == "calibrated" else self.own_head()
        return head.starting_from(extra)
