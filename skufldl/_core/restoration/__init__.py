"""Rebuild an array from its overlapping patches.

Arrays here are float32, shaped (depth, height, width, channels). A picture has a depth
of 1, and a signal a height of 1 too.
"""
