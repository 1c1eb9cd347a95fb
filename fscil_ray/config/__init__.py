"""Settings: their schema, and how files and `--set` become one validated config."""
