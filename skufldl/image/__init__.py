"""Functions on whole images."""

from skufldl.image.restoration import denoise, inpaint
from skufldl.image.whitening import whiten_images

__all__ = ["denoise", "inpaint", "whiten_images"]
