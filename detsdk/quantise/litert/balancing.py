"""Amplifies the quiet channels of a tensor, which one 8-bit scale would drown. The function stays the same.

The convolution that makes the tensor takes the gains in, and those that read it take them out again.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from detsdk.arrays import Array
from detsdk.graph.litert.graph import CONVOLUTIONS, Graph, Operator, Tensor, constant
from detsdk.quantise.observing import Observed

# How far, in logs, a channel's peak is moved towards the tensor's. A dense reader pays in the rounding of its weights.
_FOR_DEPTHWISE, _FOR_DENSE = 0.9, 0.5
# A gate costs two more passes once its input is amplified. That is paid only where rounding takes this share of
# the deviation of the next convolution's result, and the gains take much of that away.
_HARMFUL_NOISE, _WORTHWHILE_CUT = 0.04, 1.3
# A depthwise reader can seem that noisy through one or two channels that are nearly dead, and matter little. So there
# the passes must also pay for their time, which grows with the map. On a map with as many values as the canvas has
# pixels, the gains must cut the share of noise in the result's variance by this much.
_DEPTHWISE_PRICE = 0.006
_KEEPS_GAINS = ("MAX_POOL_2D", "PAD")


@dataclass
class _Chain:
    """A convolution, its activation, and the convolutions that alone read the result."""

    producer: Operator
    gate: Operator | None
    """The start of SiLU's or Hardswish's gate, which needs the values as they were."""
    tensors: list[Tensor]
    readers: list[Operator]


def balance(graph: Graph, observed: Mapping[Tensor, Observed]) -> tuple[list[Tensor], list[Tensor]]:
    """Amplify what pays, and give the tensors whose values have changed, and the new ones that feed gates."""
    readers = graph.readers()
    chains = filter(None, (_chain_from(operator, graph, readers) for operator in graph.operators))
    chosen = [(chain, _inverse_gains(chain, observed)) for chain in chains]
    chosen = [
        (chain, inverse_gains)
        for chain, inverse_gains in chosen
        if not chain.gate or _is_worth_balancing(chain, inverse_gains, observed, graph.input)
    ]
    gate_inputs = []
    for chain, inverse_gains in chosen:
        _scale(chain.producer, 1, 1 / inverse_gains, axis=3 * (chain.producer.kind != "CONV_2D"))
        _scale(chain.producer, 2, 1 / inverse_gains, axis=0)
        for reader in chain.readers:
            _scale(reader, 1, inverse_gains, axis=3)
        if chain.gate:
            restore = Operator(
                "MUL", [chain.producer.output, constant(inverse_gains)], Tensor(chain.producer.output.shape)
            )
            graph.operators.insert(graph.operators.index(chain.gate), restore)
            chain.gate.inputs[0] = restore.output
            gate_inputs.append(restore.output)
    return [tensor for chain, _ in chosen for tensor in chain.tensors], gate_inputs


def _chain_from(producer: Operator, graph: Graph, readers: Mapping[Tensor, list[Operator]]) -> _Chain | None:
    """Find the chain that starts at `producer`, if its channels can be scaled without changing the result."""
    if (
        producer.needs_float
        or producer.kind not in CONVOLUTIONS
        or producer.options.get("fusedActivationFunction") == "RELU6"
    ):
        return None
    gate, tensors = None, [producer.output]
    match readers[producer.output]:
        case [first, Operator("MUL") as product] if _is_gate(first, product, readers):
            gate = first
            tensors.append(product.output)
        case [Operator("LEAKY_RELU") as leaky]:
            tensors.append(leaky.output)
    last, pending = [], list(readers[tensors[-1]])
    while pending:
        if (reader := pending.pop()).kind in _KEEPS_GAINS:
            tensors.append(reader.output)
            pending += readers[reader.output]
        else:
            last.append(reader)
    reads_each_channel = all(
        item.kind in CONVOLUTIONS and item.inputs[1].shape[3] == producer.output.shape[3] for item in last
    )
    if not reads_each_channel or any(item.needs_float for item in last) or {*tensors} & {*graph.outputs}:
        return None
    return _Chain(producer, gate, tensors, last)


def _is_gate(first: Operator, product: Operator, readers: Mapping[Tensor, list[Operator]]) -> bool:
    """True if `first` starts the gate of a SiLU or a Hardswish that ends in `product`."""
    match first, readers[first.output]:
        case Operator("LOGISTIC"), [reader]:
            return reader is product
        case Operator("ADD", [_, three]), [Operator("MUL", [_, sixth]) as scaled]:
            is_hard = np.all(three.data == 3) and first.options and sixth.data is not None
            return bool(is_hard) and readers[scaled.output] == [product]
    return False


def _inverse_gains(chain: _Chain, observed: Mapping[Tensor, Observed]) -> Array:
    """One over each channel's gain, in whole 255ths so that eight bits hold it exactly."""
    peaks = observed[chain.producer.output].channel_peaks
    power = _FOR_DENSE if any(reader.kind == "CONV_2D" for reader in chain.readers) else _FOR_DEPTHWISE
    return np.ceil(255 * np.clip((peaks / max(peaks.max(), 1e-6)) ** power, 1 / 255, 1)) / 255


def _is_worth_balancing(
    chain: _Chain, inverse_gains: Array, observed: Mapping[Tensor, Observed], image: Tensor
) -> bool:
    """True if amplifying cuts enough rounding noise to justify an extra MUL before a SiLU or a Hardswish."""
    low, high = observed[chain.producer.output].extremes
    values_a_pixel = math.prod(chain.producer.output.shape) / math.prod(image.shape[:3])

    def is_helped(reader: Operator) -> bool:
        # Without gains, the grid leaves out the negative tail, which the gate shuts off.
        steps = np.array((high - max(low, -5)) / 255), inverse_gains * (high - low) / 255
        before, after = (_noise(reader, step_sizes, observed[reader.output]) for step_sizes in steps)
        price = 0 if reader.kind == "CONV_2D" else _DEPTHWISE_PRICE * values_a_pixel
        return before > max(_HARMFUL_NOISE, _WORTHWHILE_CUT * after) and before**2 - after**2 > price

    return any(map(is_helped, chain.readers))


def _noise(reader: Operator, step_sizes: Array, result: Observed) -> float:
    """Give the share of the deviation of a convolution's `result` that comes of rounding its input to these steps."""
    axes = (1, 2, 3) if reader.kind == "CONV_2D" else (0, 1, 2)
    variances = np.square(np.asarray(reader.inputs[1].data) * step_sizes).sum(axis=axes) / 12
    return float(np.sqrt(np.mean(variances / (result.channel_variances + variances + 1e-12))))


def _scale(conv: Operator, position: int, factors: Array, axis: int) -> None:
    """Multiply one of a convolution's constants by `factors` along `axis`."""
    values = conv.inputs[position].data
    assert values is not None
    conv.inputs[position] = constant(np.moveaxis(np.moveaxis(values, axis, -1) * factors, -1, axis))
