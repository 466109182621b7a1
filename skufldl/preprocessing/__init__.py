"""Steps that prepare patches for a learner."""

from skufldl.preprocessing.contrast import ContrastNormalizer, PatchScaler
from skufldl.preprocessing.zca import ZCA

__all__ = ["ZCA", "ContrastNormalizer", "PatchScaler"]
