"""Data sets: reading users' files, and drawing few-shot episodes from them."""
