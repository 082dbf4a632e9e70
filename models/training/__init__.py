"""Meta-training: its options, its loop, its checkpoints and its final comparison."""
