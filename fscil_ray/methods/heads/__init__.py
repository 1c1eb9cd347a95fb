"""Heads: plain torch objects that add classes and score embeddings."""
