"""Initializations, their cards, and the files that hold them."""
