"""The one training loop, for one process or for each of several DDP workers."""
