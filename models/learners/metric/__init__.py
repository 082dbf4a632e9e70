"""Learners that compare a query with the examples in a learned space."""
