"""The kinds of input. Each is the one place for the facts about its inputs."""
