"""Compiled solvers for the lasso and for orthogonal matching pursuit."""
