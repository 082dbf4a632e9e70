"""The jobs that adapt tasks and meta-train, and the two ways to dispatch them."""
