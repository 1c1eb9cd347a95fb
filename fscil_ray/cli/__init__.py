"""The `fscil` command: a thin layer over the Python verbs."""

import signal
import sys

from fscil_ray.cli.commands import app
from fscil_ray.errors import JobError, UserError


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that Ray is shut down
    try:
        app(prog_name="fscil")
    except (UserError, JobError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
