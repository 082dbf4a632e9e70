"""The kinds of answer. Each is the one place for the facts about its answers."""
