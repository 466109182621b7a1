"""What a PyTorch user would write by hand. Tensors stay on their device."""

from typing import NamedTuple

import torch


def use_fastest_products():
    """Let oneDNN multiply, which on an AMD processor is twice as fast as MKL."""
    torch.set_float32_matmul_precision("medium")


class AutoencoderProblem(NamedTuple):
    target: float
    sparsity_weight: float
    encoder_decay: float
    decoder_decay: float
    is_sigmoid: bool = True

    def loss(self, parameters, X):
        W1, b1, W2, b2 = parameters
        a = torch.sigmoid(torch.addmm(b1, X, W1.T))
        y = torch.addmm(b2, a, W2)
        y = torch.sigmoid(y) if self.is_sigmoid else y
        t, p = self.target, a.mean(dim=0).clamp(1e-7, 1 - 1e-7)
        divergence = t * torch.log(t / p) + (1 - t) * torch.log((1 - t) / (1 - p))
        return (
            torch.nn.functional.mse_loss(y, X, reduction="sum") / (2 * len(X))
            + self.sparsity_weight * divergence.sum()
            + self.encoder_decay / 2 * W1.square().sum()
            + self.decoder_decay / 2 * W2.square().sum()
        )


def _parameters(weights, X):
    place = {"dtype": X.dtype, "device": X.device}
    return [torch.tensor(part, **place, requires_grad=True) for part in weights]


def _copies(parameters):
    return [part.detach().clone() for part in parameters]


def autoencoder_by_lbfgs(X, weights, problem, n_steps, watch=lambda copy: None):
    """Run strong-Wolfe L-BFGS from the given weights."""
    parameters = _parameters(weights, X)
    # A history of 10 takes far less time a step than PyTorch's default of 100.
    optimizer = torch.optim.LBFGS(
        parameters,
        max_iter=n_steps,
        max_eval=10 * n_steps,
        history_size=10,
        tolerance_grad=0,
        tolerance_change=0,
        line_search_fn="strong_wolfe",
    )

    def closure():
        watch(lambda: _copies(parameters))
        optimizer.zero_grad()
        (loss := problem.loss(parameters, X)).backward()
        return loss

    optimizer.step(closure)
    return _copies(parameters)


def autoencoder_by_adam(X, weights, problem, n_steps, batch_size, rate):
    """Run Adam on mini-batches, its rate decaying to 0."""
    parameters = _parameters(weights, X)
    optimizer = torch.optim.Adam(parameters, rate, betas=(0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, n_steps)
    batches = []
    for _ in range(n_steps):
        batches = batches or list(torch.randperm(len(X)).split(batch_size))
        optimizer.zero_grad()
        problem.loss(parameters, X[batches.pop()]).backward()
        optimizer.step()
        schedule.step()
    return _copies(parameters)


@torch.inference_mode()
def convolutional_features(
    images, filters, bias, epsilon, threshold, grid, batch_size, layout
):
    """Normalise contrast, filter, threshold both signs and average over cells.

    `filters` is (k, channels, h, w) with whitening folded in. Cells are cut as skufldl
    cuts them; the windows must divide evenly among them.
    """
    functional, size = torch.nn.functional, filters.shape[2:]
    filters = (filters - filters.mean(dim=(1, 2, 3), keepdim=True)).contiguous(
        memory_format=layout
    )
    rows = []
    for batch in images.split(batch_size):
        batch = batch.permute(0, 3, 1, 2).float().contiguous(memory_format=layout)
        mean = functional.avg_pool2d(batch.mean(1, keepdim=True), size, 1)
        square = functional.avg_pool2d(batch.square().mean(1, keepdim=True), size, 1)
        gain = (square - mean.square() + epsilon).rsqrt()
        z = torch.addcmul(
            bias[:, None, None] - threshold, functional.conv2d(batch, filters), gain
        )
        cell = z.shape[2] // grid, z.shape[3] // grid
        above = functional.avg_pool2d(z.relu(), cell)
        below = -functional.avg_pool2d(z.add_(2 * threshold).clamp_(max=0), cell)
        rows.append(torch.cat([above, below], dim=1).permute(0, 2, 3, 1).flatten(1))
    return torch.cat(rows)


def sparse_codes(X, D, alpha, V, n_steps):
    """Take accelerated steps: FISTA, or with groups `V` a majorised, smoothed one."""
    gram, pulls = D @ D.T, X @ D.T
    vector = torch.ones_like(gram[0])
    for _ in range(10):  # Power iteration: much faster on a GPU than an eigensolver.
        vector = torch.nn.functional.normalize(gram @ vector, dim=0)
    rate = 1 / (1.1 * float(vector @ gram @ vector))
    codes = ahead = rate * pulls
    for step in range(n_steps):
        moved = torch.addmm(ahead + rate * pulls, ahead, gram, alpha=-rate)
        if V is None:
            moved = torch.nn.functional.softshrink(moved, rate * alpha)
        else:
            moved /= 1 + rate * alpha * ((ahead.square() @ V + 1e-10).rsqrt() @ V)
        codes, ahead = moved, torch.lerp(moved, codes, -step / (step + 3))
    return codes


def fit_dictionary(X, n_components, alpha, V, n_steps, batch_size, rate):
    """Alternate `sparse_codes` with Adam on unit-norm atoms, its rate decaying to 0."""
    D = torch.randn(n_components, X.shape[1], device=X.device)
    D = torch.nn.functional.normalize(D)
    optimizer = torch.optim.Adam([D], rate, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, n_steps)
    for _ in range(n_steps):
        batch = X[torch.randint(len(X), (batch_size,), device=X.device)]
        codes = sparse_codes(batch, D, alpha, V, 30 if V is None else 10)
        gradient = codes.T @ (codes @ D - batch)
        D.grad = gradient - (gradient * D).sum(dim=1, keepdim=True) * D
        optimizer.step()
        schedule.step()
        D /= D.norm(dim=1, keepdim=True)
    return D


def zca(X, epsilon):
    centred = X - X.mean(dim=0)
    eigenvalues, axes = torch.linalg.eigh(centred.T @ centred / len(X))
    return centred @ ((axes * (eigenvalues + epsilon).rsqrt()) @ axes.T)
