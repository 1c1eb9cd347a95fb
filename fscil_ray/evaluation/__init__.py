"""Incremental sessions on embeddings, and their metrics."""
