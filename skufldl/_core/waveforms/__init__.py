"""Convolutional sparse coding of signals, with codes kept as events."""
