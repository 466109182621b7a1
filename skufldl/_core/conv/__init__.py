"""Encode every window of an image, and pool."""
