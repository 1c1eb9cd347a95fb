"""What is kept on disk: the cache, and the folders of runs and sweeps."""
