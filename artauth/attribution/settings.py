"""The training recipes and their defaults. Imports only the standard library."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from artauth.errors import InputError

Recipe = Literal["paper", "finetune", "probe"]

INPUT_SIZE = 224
INPUT_JPEG_QUALITY = 75
MIN_WORKS = 10
FALSE_ACCEPT_RATE = 0.05
SMALL_BACKBONE = "vit_small_patch14_dinov2.lvd142m"

_GPU_BATCH_SIZE = 256
_MIN_STEPS_PER_EPOCH = 100
_MIN_WORKER_BATCH_SIZE = 16
"""Fewer images give batch normalization unreliable statistics."""


class RecipeDefaults(NamedTuple):
    """The values that a recipe uses for options that are not given."""

    backbone: str
    epoch_count: int
    batch_size: int


_RECIPE_DEFAULTS: dict[Recipe, RecipeDefaults] = {
    # The paper uses the original ImageNet weights, whose scale suits its learning rate.
    "paper": RecipeDefaults("resnet101.tv_in1k", 30, 128),
    "finetune": RecipeDefaults("resnet101.a1h_in1k", 12, 32),
    "probe": RecipeDefaults("vit_base_patch16_clip_quickgelu_224.openai", 0, 0),
}


@dataclass(frozen=True)
class Hyperparameters:
    """The options that determine a model. `batch_size` is over all workers, or None for default."""

    recipe: Recipe
    backbone: str
    epoch_count: int
    batch_size: int | None
    min_works: int
    seed: int

    @classmethod
    def from_options(
        cls,
        recipe: Recipe,
        *,
        backbone: str | None = None,
        epoch_count: int | None = None,
        batch_size: int | None = None,
        min_works: int = MIN_WORKS,
        seed: int = 0,
    ) -> Self:
        """Validate the options, and fill in the defaults of `recipe`."""
        if recipe not in _RECIPE_DEFAULTS:
            raise InputError(f"unknown recipe {recipe!r}; choose {', '.join(_RECIPE_DEFAULTS)}")
        network_options = {"--epochs": epoch_count, "--batch-size": batch_size}
        given_options = [option for option, value in network_options.items() if value is not None]
        if recipe == "probe" and given_options:
            raise InputError(
                f"the probe recipe trains no network; drop {' and '.join(given_options)}"
            )
        for option, value, minimum in [
            ("--epochs", epoch_count, 1),
            ("--batch-size", batch_size, 2),
            ("--min-works", min_works, 3),
            ("--seed", seed, 0),
        ]:
            if value is not None and value < minimum:
                raise InputError(f"{option} {value} is too small; pass at least {minimum}")
        defaults = _RECIPE_DEFAULTS[recipe]
        backbone, epoch_count = backbone or defaults.backbone, epoch_count or defaults.epoch_count
        return cls(recipe, backbone, epoch_count, batch_size, min_works, seed)

    def select_batch_size(self, image_count: int, worker_count: int, *, on_gpu: bool) -> int:
        """Return `batch_size`, or else the default over all workers for `image_count` images.

        On GPUs, `finetune` doubles its batch until they are full, as long as an epoch keeps
        `_MIN_STEPS_PER_EPOCH` steps. `paper` keeps the published batch size.
        """
        if self.batch_size:
            return self.batch_size
        default_size = _RECIPE_DEFAULTS[self.recipe].batch_size
        batch_size = max(default_size, _MIN_WORKER_BATCH_SIZE * worker_count)
        if on_gpu and self.recipe == "finetune":
            limit = min(_GPU_BATCH_SIZE * worker_count, image_count // _MIN_STEPS_PER_EPOCH)
            while 2 * batch_size <= limit:
                batch_size *= 2
        return batch_size
