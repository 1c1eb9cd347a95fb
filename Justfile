set positional-arguments

import 'cluster/recipes.just'

# List the recipes
default:
    @just --list

# Sweep on generated images, then retrain the winner on two workers
demo *arguments:
    @fscil demo "$@"

# Run the tests, on real Ray and with no download
test *arguments:
    pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder "$@"

# Run the long fault tests, which the test recipe leaves out
slow *arguments:
    pytest -m slow "$@"

# Run the benchmarks, or one of them: see 'just bench --help'
bench *arguments:
    @python -m benchmarks "$@"

# On a GPU: its tests, the speed rows, a sweep and full-size accuracy. See 'just gpu --help'
gpu *arguments:
    @python -m benchmarks.gpu "$@"

# Check style, types and the direction of imports
lint:
    ruff check .
    ruff format --check .
    mypy
    lint-imports

# Format the code
format:
    ruff check --fix .
    ruff format .
