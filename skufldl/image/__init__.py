"""Functions on whole images."""

from skufldl.image.whitening import whiten_images

__all__ = ["whiten_images"]
