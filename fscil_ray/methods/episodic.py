"""Methods with a second base stage of episodes."""

import math
from typing import ClassVar, Self

from fscil_ray.config.schema import Count
from fscil_ray.config.sources import Settings
from fscil_ray.methods.method import Circumstances
from fscil_ray.methods.second_stage import TwoStages
from fscil_ray.training.recipe import Episodes, Recipe

IMAGES_AN_EPISODE = 60  # of the base set: CUB-200's 3,000 then get the papers' 50 episodes


class Episodic(TwoStages):
    most_classes: ClassVar[int]
    most_images: ClassVar[int]
    most_episodes: ClassVar[int]

    episodes: Count | None = None  # an epoch
    episode_classes: Count | None = None
    episode_images: Count | None = None  # of each class

    def adapted(self, circumstances: Circumstances) -> Self:
        classes, images = circumstances.base_classes, circumstances.base_samples
        update = {
            "episode_classes": min(self.episode_classes or self.most_classes, classes),
            "episode_images": max(2, min(self.episode_images or self.most_images, images)),
        }
        episodes = min(self.most_episodes, math.ceil(classes * images / IMAGES_AN_EPISODE))
        return self.filled(episodes=episodes).model_copy(update=update)

    def describe(self) -> str:
        return f"then episodes of {self.episode_classes} classes x {self.episode_images} images"

    def shrunk(self, recipe: Recipe, share: float) -> Settings:
        if not isinstance(episode := recipe.order, Episodes):
            return super().shrunk(recipe, share)
        images = max(2, int(share * episode.images))
        classes = max(2, min(episode.classes, int(share * episode.size / images)))
        return {"method.episode_images": images, "method.episode_classes": classes}

    def second_recipe(self, first: Recipe) -> Recipe:
        assert self.episodes and self.episode_classes and self.episode_images
        episode = Episodes(self.episode_classes, self.episode_images)
        return super().second_recipe(first).in_episodes(episode, self.episodes)
