"""Where computed products live: each under a key made from everything that determines it."""
