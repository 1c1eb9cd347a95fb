"""The failures that are reported in words rather than with a traceback."""


class UserError(ValueError):
    """A mistake in the input, found before any training. The command line exits 2."""


class JobError(RuntimeError):
    """Valid input whose computation failed, such as a diverged loss. The command line exits 1."""


def describe(error: BaseException) -> str:
    """One line on why a computation failed."""
    first_line = str(error).partition("\n")[0]
    return first_line if isinstance(error, JobError) else f"{type(error).__name__}: {first_line}"
