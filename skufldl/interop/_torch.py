"""A sparse autoencoder as a PyTorch module. Only `to_torch` imports this."""

from typing import override

import torch
from torch import nn

from skufldl.interop._model import PlainModel


class SparseAutoencoderModule(nn.Module):
    """Rebuilds activations of any leading axes, from copies of a model's weights."""

    def __init__(self, model: PlainModel) -> None:
        super().__init__()
        self.encoder, self.encoder_bias, self.decoder, self.decoder_bias = (
            nn.Parameter(torch.tensor(part)) for part in model.weights
        )
        levels, self.count = model.thresholds, model.n_nonzeros or 0
        self.threshold = None if levels is None else nn.Buffer(torch.tensor(levels))

    def encode(self, x: torch.Tensor) -> torch.Tensor:
        """Return dense codes, in the dtype of the weights."""
        centred = x.to(self.encoder.dtype) - self.decoder_bias
        activations = nn.functional.linear(centred, self.encoder, self.encoder_bias)
        if self.threshold is not None:
            return activations * (activations > self.threshold)
        values, latents = activations.topk(self.count, sorted=False)
        return torch.zeros_like(activations).scatter(-1, latents, values.relu())

    def decode(self, codes: torch.Tensor) -> torch.Tensor:
        """Return the activations that these codes stand for."""
        return codes.to(self.decoder.dtype) @ self.decoder + self.decoder_bias

    @override
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Return the reconstruction, in the dtype of `x`."""
        return self.decode(self.encode(x)).to(x.dtype)
