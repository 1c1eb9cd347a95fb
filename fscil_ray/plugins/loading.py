"""Loads users' methods. Only the command line names code to run: no config or model can."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from fscil_ray.errors import UserError


def load_plugin(file: Path) -> None:
    """An error in the user's own code keeps its traceback."""
    from fscil_ray.plugins.own_code import PLUGIN_PREFIX

    name = PLUGIN_PREFIX + file.stem.replace(".", "_")
    spec = spec_from_file_location(name, file.expanduser().absolute())
    if spec is None or spec.loader is None or not file.expanduser().is_file():
        raise UserError(f"--plugin {file}: there is no such Python file.")
    if (folder := str(file.expanduser().resolve().parent)) not in sys.path:
        sys.path.append(folder)  # so that it can import the files beside it
    sys.modules[spec.name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
