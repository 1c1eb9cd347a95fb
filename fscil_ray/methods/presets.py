"""What `--preset` stands for: settings of the default method, for more speed or accuracy."""

from fscil_ray.config.sources import Settings
from fscil_ray.errors import UserError

PRESETS: dict[str, Settings] = {
    "fast": {"image_size": 112, "method.views": "rotations"},
    "accurate": {"method.finetune": True, "method.partner": "vit_base_patch14_dinov2.lvd142m"},
}


def preset_settings(name: str | None) -> Settings:
    """Returns a preset's settings. Refuses an unknown name."""
    if name is not None and name not in PRESETS:
        raise UserError(f"Unknown preset '{name}'. Choose from {', '.join(PRESETS)}.")
    return PRESETS[name] if name else {}
