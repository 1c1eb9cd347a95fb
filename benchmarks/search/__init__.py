"""Our search against a plain Tune script: the time until a trial is near the space's best."""
