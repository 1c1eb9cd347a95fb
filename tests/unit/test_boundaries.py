"""What each part of the source may know, checked on the source itself."""

import ast
import re
from collections import Counter
from pathlib import Path

import pytest

import fscil_ray
from fscil_ray.methods.method import Method
from fscil_ray.methods.registry import BUILT_IN, METHODS

PACKAGE = Path(fscil_ray.__file__).parent
SOURCES = {file: ast.parse(file.read_text()) for file in PACKAGE.rglob("*.py")}
OWN_KEYS = {key for name in BUILT_IN for key in METHODS[name].model_fields} - {*Method.model_fields}
ORDINARY_WORDS = {"cosine", "frozen", "limit"}  # which count only beside a method
# Each of these holds a name as data, and never acts on which method is running.
NAMES_AS_DATA = {
    "demo.py": "its search space",
    "schema.py": "the default of method.name",
    "protocol.py": "a protocol that has its paper's name",
    "transform_sets.py": "a set of transforms that has its paper's name",
    "run_folder.py": "what the last release stored",
}


def imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def knowledge_of_methods(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            if node.value in set(BUILT_IN) - ORDINARY_WORDS:
                yield node.value
            yield from OWN_KEYS.intersection(re.findall(r"\bmethod\.(\w+)", node.value))
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value).endswith("method"):
            yield from OWN_KEYS & {node.attr}
        elif isinstance(node, ast.Compare) and "method" in (text := ast.unparse(node)):
            yield from ORDINARY_WORDS.intersection(re.findall(r"'(\w+)'", text))
    for name in imported(tree):
        if name.startswith("fscil_ray.methods.") and name.split(".")[2] in BUILT_IN:
            yield name


@pytest.mark.parametrize(
    "line",
    [
        "name == 'savc'",
        "job.method.name == 'cosine'",
        "settings['method.tau']",
        "job.method.crop_size",
        "from fscil_ray.methods.fgde import Fgde",
    ],
)
def test_knowledge_of_a_method_is_noticed(line):
    assert list(knowledge_of_methods(ast.parse(line)))


def test_nothing_outside_methods_knows_a_method_or_its_keys():
    found = {
        file.name: known
        for file, tree in SOURCES.items()
        if "methods" not in file.relative_to(PACKAGE).parts[:-1]
        and file.name not in (*NAMES_AS_DATA, "extending.py")  # which exports classes to build on
        and (known := list(knowledge_of_methods(tree)))
    }
    assert found == {}


def test_the_product_mocks_nothing():
    names = {name for tree in SOURCES.values() for name in imported(tree)}
    assert [name for name in names if "mock" in name.split(".")] == []


def test_rays_private_names_are_in_one_module():
    def is_private(name):
        return name.startswith("ray.") and "._" in name

    users = {
        file.name
        for file, tree in SOURCES.items()
        if any(map(is_private, imported(tree)))
        or any(is_private(ast.unparse(n)) for n in ast.walk(tree) if isinstance(n, ast.Attribute))
    }
    assert users == {"ray_internals.py"}


def test_no_two_files_share_a_name():
    names = Counter(file.name for file in SOURCES if file.name != "__init__.py")
    assert [name for name, count in names.items() if count > 1] == []
