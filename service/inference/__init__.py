"""Answering predictions in batches, from a cache of adapted models."""
