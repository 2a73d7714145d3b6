"""The command line and the training loop."""

import argparse
import copy
import random
import time
from pathlib import Path

import cv2
import numpy as np
import torch

from .dataset import load
from .export import write_onnx
from .loss import detection_loss
from .mosaic import Mosaics
from .network import Network
from .optimiser import learning_rate, make_optimisers
from .refine import refine_landmarks

AVERAGE_EVERY = 8  # steps
AVERAGE_SPAN = 0.03  # the share of the run that the saved weights are averaged over
SAVE_EVERY = 120.0  # seconds


def train(mosaics: Mosaics, seconds: float, out: Path, checkpoint: Path | None) -> None:
    """Trains for ``seconds``, from ``checkpoint`` if it exists, and rewrites ``out`` as it goes.

    The schedule follows the clock, so a slow or busy machine still ends on time and fully annealed.
    """
    network = Network()
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    average = copy.deepcopy(network)
    optimisers = make_optimisers(network)
    parts: list[torch.nn.Module | torch.optim.Optimizer] = [network, average, *optimisers]

    step, elapsed = 0, 0.0
    if checkpoint and checkpoint.exists():
        step, elapsed, states = torch.load(checkpoint)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    random.seed(step)
    np.random.seed(step)

    started, saved, history = time.monotonic() - elapsed, elapsed, []
    while elapsed < seconds:
        history.append(_step(network, optimisers, mosaics, learning_rate(elapsed / seconds)))
        step, elapsed = step + 1, time.monotonic() - started
        if step % AVERAGE_EVERY == 0:
            _blend(average, network, min(1.0, AVERAGE_EVERY / (AVERAGE_SPAN * step)))
        if elapsed >= min(saved + SAVE_EVERY, seconds):
            objectness, box, landmarks = np.mean(history, axis=0)
            print(
                f"{elapsed:.0f}/{seconds:.0f} s  step {step}"
                f"  objectness {objectness:.3f}  box {box:.3f}  landmarks {landmarks:.3f}",
                flush=True,
            )
            if checkpoint:
                torch.save((step, elapsed, [part.state_dict() for part in parts]), checkpoint)
            write_onnx(average, out)
            saved, history = elapsed, []
    write_onnx(average, out)


def _step(
    network: Network, optimisers: list[torch.optim.Optimizer], mosaics: Mosaics, rate: float
) -> list[float]:
    """Learns from one batch and returns its loss terms."""
    images, labels = mosaics.batch()
    inputs = torch.from_numpy(images.astype(np.float32)).mul_(1 / 255).permute(0, 3, 1, 2)
    terms = detection_loss(network(inputs), labels)
    network.zero_grad()
    terms.sum().backward()
    torch.nn.utils.clip_grad_norm_(network.parameters(), 10.0, error_if_nonfinite=True, foreach=True)
    for optimiser in optimisers:
        optimiser.param_groups[0]["lr"] = rate
        optimiser.step()
    return terms.tolist()


def _blend(average: Network, network: Network, share: float) -> None:
    """Moves the averaged weights and batch statistics part of the way to the current ones."""
    for old, new in zip(average.state_dict().values(), network.state_dict().values(), strict=True):
        if old.is_floating_point():
            old.lerp_(new, share)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m models.train", description="Train face-starter.")
    parser.add_argument("folder", type=Path, help="holds labels.json and images/")
    parser.add_argument("--out", type=Path, required=True, help="the ONNX file to write")
    parser.add_argument("--yunet", type=Path, help="YuNet's ONNX file, to improve the landmarks with first")
    parser.add_argument("--minutes", type=float, default=120, help="how long to train (%(default)s)")
    parser.add_argument("--checkpoint", type=Path, help="save progress here, and resume from it if it exists")
    parser.add_argument("--threads", type=int, default=1, help="threads for torch (%(default)s)")
    options = parser.parse_args()
    if options.minutes <= 0 or options.threads < 1:
        parser.error("--minutes and --threads must be positive")
    try:
        photos = load(options.folder)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    torch.set_num_threads(options.threads)
    cv2.setNumThreads(1)
    torch.manual_seed(0)
    if options.yunet:
        refine_landmarks(photos, options.yunet)
    train(Mosaics(photos), 60 * options.minutes, options.out, options.checkpoint)


if __name__ == "__main__":
    main()
