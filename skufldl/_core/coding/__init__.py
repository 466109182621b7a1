"""Sparse coding: penalties, their solvers, and dictionary learning."""
