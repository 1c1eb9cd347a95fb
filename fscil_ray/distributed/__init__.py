"""The only package that imports Ray: the runtime, Train workers, store actors and Tune search."""
