from pathlib import Path

from fscil_ray.config.sources import as_yaml, build_config, flatten, read_yaml
from fscil_ray.methods.registry import setting_keys
from fscil_ray.search.space import SpaceFile

DOCS = Path(__file__).parents[2] / "docs"


def test_a_written_config_reads_back_the_same(tmp_path):
    config = build_config({"protocol.classes": ["007", "no", "1e3", "é: [x]"], "train.lr": 1e-7})
    (tmp_path / "config.yaml").write_bytes(as_yaml(config))
    assert build_config(flatten(read_yaml(tmp_path / "config.yaml"))) == config


def test_the_docs_list_every_setting():
    page = (DOCS / "settings.md").read_text()
    assert [key for key in setting_keys() if f"`{key}`" not in page] == []
    page = (DOCS / "sweeps.md").read_text()
    assert [key for key in SpaceFile.model_fields if f"`{key}`" not in page] == []
