"""The folders that users keep. Reading them needs neither torch nor Ray."""
