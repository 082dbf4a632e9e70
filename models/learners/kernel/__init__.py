"""Kernel ridge regression with meta-learned hyperparameters, the default learner."""
