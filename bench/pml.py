"""ContrastiveMetric's objective, minimized with pytorch-metric-learning."""

from collections.abc import Callable

import numpy as np
import torch
from pytorch_metric_learning.losses import SupConLoss


def fit(
    X: np.ndarray, y: np.ndarray, penalty: float, batch_size: int, rate: float, n_passes: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Adam from the identity, at a falling rate, on tensors in memory: no loader slows it."""
    torch.manual_seed(0)
    mean, identity = X.mean(axis=0), torch.eye(X.shape[1])
    rows, labels = torch.from_numpy(X - mean), torch.from_numpy(y.astype(np.int64))
    A, loss = identity.clone().requires_grad_(), SupConLoss(temperature=0.1)
    n_batches = -(-len(X) // batch_size)
    optimizer = torch.optim.Adam([A], rate, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, n_passes * n_batches)
    for _ in range(n_passes):
        for batch in torch.randperm(len(X)).tensor_split(n_batches):
            optimizer.zero_grad()
            drift = (A - identity).square().sum()
            (loss(rows[batch] @ A, labels[batch]) + penalty / len(X) * drift).backward()
            optimizer.step()
            schedule.step()

    def transform(queries: np.ndarray) -> np.ndarray:
        Z = torch.from_numpy(queries - mean) @ A.detach()
        return torch.nn.functional.normalize(Z).numpy()

    return transform
