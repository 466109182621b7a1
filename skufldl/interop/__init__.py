"""Exchange sparse autoencoders with SAELens, sparsify and PyTorch."""

from skufldl.interop._exchange import load_sae, save_sae, to_torch

__all__ = ["load_sae", "save_sae", "to_torch"]
