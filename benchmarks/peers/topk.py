"""Top-k autoencoders in PyTorch: two networks, and one tuned loop that trains both."""

import os

import torch
from torch.nn import functional


def lean_network(n_components, width, count, device):
    """Return the forward pass and the parameters of a network with a sparse decoder."""
    shapes = (n_components, width), (n_components, width), (n_components,), (width,)
    encoder, decoder, bias, centre = parameters = [
        torch.zeros(shape, device=device, requires_grad=True) for shape in shapes
    ]

    def rebuild(rows):
        # Subtracting `centre` first would cost a third dense product, for nothing.
        values, atoms = functional.linear(rows, encoder, bias).topk(count, sorted=False)
        return centre + functional.embedding_bag(
            atoms, decoder, per_sample_weights=values.relu(), mode="sum"
        )

    return rebuild, parameters


def sparsify_network(n_components, width, count, device):
    """Do the same with the network of ``eai-sparsify``, on the CPU."""
    os.environ["SPARSIFY_DISABLE_TRITON"] = "1"  # Its Triton decoder needs a GPU.
    from sparsify import Sae, SaeConfig

    model = Sae(width, SaeConfig(num_latents=n_components, k=count), device)
    parameters = model.encoder.weight, model.W_dec, model.encoder.bias, model.b_dec
    return lambda rows: model.decode(*model.encode(rows)[:2]), parameters


NETWORKS = {"Lean PyTorch loop": lean_network, "eai-sparsify": sparsify_network}


def fit(X, n_components, count, n_epochs, rate, batch_size=1024, network=lean_network):
    """Train by Adam, and return the function that rebuilds rows.

    The encoder's rate is a fifth of the decoder's, which tuning found best.
    """
    mean, (n, d) = X.mean(dim=0), X.shape
    scale = (X - mean).std()
    X = (X - mean) / scale
    rebuild, (encoder, decoder, *biases) = network(n_components, d, count, X.device)
    with torch.no_grad():
        encoder[:] = decoder[:] = functional.normalize(torch.randn_like(decoder))
        rebuilt = rebuild(X[:2000])
        encoder *= (rebuilt * X[:2000]).sum() / rebuilt.square().sum()
    groups = [{"params": [decoder, *biases]}, {"params": [encoder], "lr": rate / 5}]
    optimizer = torch.optim.Adam(groups, rate, betas=(0.9, 0.99), fused=True)
    n_batches = max(1, n // batch_size)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda t: min(1, (t + 1) / 10, 2 * (1 - t / (n_epochs * n_batches)))
    )
    for _ in range(n_epochs):
        for chosen in torch.randperm(n, device=X.device).split(batch_size)[:n_batches]:
            optimizer.zero_grad()
            functional.mse_loss(rebuild(rows := X[chosen]), rows).backward()
            with torch.no_grad():
                decoder.grad -= (decoder.grad * decoder).sum(1, keepdim=True) * decoder
                optimizer.step()
                schedule.step()
                decoder /= decoder.norm(dim=1, keepdim=True)
    return torch.no_grad()(lambda rows: rebuild((rows - mean) / scale) * scale + mean)
