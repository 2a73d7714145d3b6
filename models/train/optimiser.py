"""Muon for the hidden convolutions and AdamW for everything else."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

from .network import Network, Unit

LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.1
MOMENTUM = 0.95
WARM_UP = 0.02


class Muon(torch.optim.Optimizer):
    """Steps along the momentum with its singular values evened out. torch's own takes only matrices."""

    def __init__(self, weights: Iterable[Tensor]) -> None:
        super().__init__(weights, {"lr": LEARNING_RATE})

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        alike = defaultdict(list)  # weights of one shape are orthogonalised together, which is faster
        for weight in group["params"]:
            state = self.state[weight]
            if not state:
                state["momentum"] = torch.zeros_like(weight)
            state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
            alike[weight.shape].append((weight, weight.grad.lerp(state["momentum"], MOMENTUM).flatten(1)))
        for shape, pairs in alike.items():
            weights, matrices = zip(*pairs, strict=True)
            size = 0.2 * max(matrices[0].shape) ** 0.5  # gives the step the same magnitude as AdamW's
            for weight, direction in zip(weights, _orthogonalise(torch.stack(matrices)), strict=True):
                weight.mul_(1 - group["lr"] * WEIGHT_DECAY)
                weight.sub_(direction.view(shape), alpha=group["lr"] * size)


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz iterations, which bring every singular value near to 1."""
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def make_optimisers(network: Network) -> list[torch.optim.Optimizer]:
    hidden = [module.conv.weight for module in network.modules() if isinstance(module, Unit)]
    others = [weight for weight in network.parameters() if all(weight is not other for other in hidden)]
    return [Muon(hidden), torch.optim.AdamW(others, LEARNING_RATE, (0.9, 0.99), weight_decay=0, fused=True)]


def learning_rate(progress: float) -> float:
    """A short linear rise, then a linear fall to nothing as ``progress`` reaches 1."""
    return LEARNING_RATE * min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP))
