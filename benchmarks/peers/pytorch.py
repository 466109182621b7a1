"""What a PyTorch user would write by hand. Tensors stay on their device."""

import torch


def fit_autoencoder(
    X, weights, sparsity_target, sparsity_weight, weight_decay, max_iter=400
):
    """Run strong-Wolfe L-BFGS from the given weights."""
    W1, b1, W2, b2 = parameters = [
        torch.tensor(part, dtype=X.dtype, device=X.device, requires_grad=True)
        for part in weights
    ]
    # A history of 10 takes far less time a step than PyTorch's default of 100.
    optimizer = torch.optim.LBFGS(
        parameters,
        max_iter=max_iter,
        max_eval=10 * max_iter,
        history_size=10,
        tolerance_grad=0,
        tolerance_change=0,
        line_search_fn="strong_wolfe",
    )

    def closure():
        optimizer.zero_grad()
        a = torch.sigmoid(torch.addmm(b1, X, W1.T))
        y = torch.sigmoid(torch.addmm(b2, a, W2))
        t, p = sparsity_target, a.mean(dim=0)
        divergence = t * torch.log(t / p) + (1 - t) * torch.log((1 - t) / (1 - p))
        loss = (
            torch.nn.functional.mse_loss(y, X, reduction="sum") / (2 * len(X))
            + sparsity_weight * divergence.sum()
            + weight_decay / 2 * (W1.square().sum() + W2.square().sum())
        )
        loss.backward()
        return loss

    optimizer.step(closure)
    return [part.detach().cpu().numpy() for part in parameters]
