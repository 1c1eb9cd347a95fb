"""Python runs this at its start. It plugs the simulated cards in once torch has been imported."""

import json
import os
import sys
from importlib.machinery import PathFinder


class AfterTorch:
    def find_spec(self, name, path, target=None):
        if name != "torch":
            return None
        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_plug_in(module):
            load(module)
            from tests.simulated import VARIABLE, Machine
            from tests.simulated.driver import Driver

            if VARIABLE in os.environ:
                Driver(Machine(**json.loads(os.environ[VARIABLE]))).__enter__()

        spec.loader.exec_module = load_and_plug_in
        return spec


sys.meta_path.insert(0, AfterTorch())
