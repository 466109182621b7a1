"""Functions on whole images."""

from skufldl.image.restoration import denoise, estimate_noise, inpaint
from skufldl.image.whitening import whiten_images

__all__ = ["denoise", "estimate_noise", "inpaint", "whiten_images"]
