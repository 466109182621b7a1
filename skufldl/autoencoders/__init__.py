"""Learners that encode a row in one pass through a layer."""
