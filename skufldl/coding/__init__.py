"""Learners that encode a row by solving for its code."""
