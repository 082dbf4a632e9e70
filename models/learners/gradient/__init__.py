"""Learners that adapt by gradient descent: MAML and its variants."""
