"""Speed and memory, measured through the interfaces that users call. docs/speed.md has results."""
