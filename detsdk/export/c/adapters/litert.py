"""The library on LiteRT, where each subgraph is the file with a few bytes changed, as Python changes them."""

from pathlib import Path

from detsdk.backends.litert.sparse import outline
from detsdk.backends.sparse.plan import Subgraph
from detsdk.export.c.pieces import Piece, edited_in_place
from detsdk.export.c.plan import Adapter, Port, plan_for
from detsdk.formats.litert.editing import extract_subgraph, with_delegated_attention
from detsdk.formats.litert.model import DATA, LitertModel, read_litert
from detsdk.formats.litert.stem import with_paired_pixels
from detsdk.spec import ModelSpec

_PAGE_BYTES = 4096


def litert_adapter(path: Path, spec: ModelSpec) -> Adapter:
    """Describe the .tflite at `path`."""
    stored = read_litert(path)
    model = with_delegated_attention(stored)
    paired = with_paired_pixels(model)
    # As in the backend's outline, a tensor's name is its index.
    indices = {output.name: str(output.index) for output in model.outputs}
    plan = plan_for(spec, outline(model), indices.__getitem__)
    ports = {str(index): Port(str(index), str(tensor.dtype)) for index, tensor in enumerate(model.tensors)}
    ports |= {str(end.index): Port(end.name, str(end.dtype), end.scale, end.zero) for end in model.outputs}

    def pieces(part: Subgraph) -> list[Piece]:
        data = paired if paired and part is plan.trunk else model.data
        cut = extract_subgraph(model, data, part.nodes, int(part.source), list(map(int, part.outputs)))
        return edited_in_place(stored.data, cut, () if part is plan.trunk else _unread_weights(model, part))

    apis = {"compiled_model": "litert_compiled_model.c", "interpreter": "litert_interpreter.c"}
    return Adapter("LiteRT", "litert.c", plan, ports, pieces, {"takes_pairs": int(bool(paired))}, apis)


def _unread_weights(model: LitertModel, part: Subgraph) -> list[range]:
    """Find the large constants that `part` does not use. Pages that are never written to take no memory."""
    flat = model.flat
    operands = (index for position in part.nodes for index in model.operators[position].inputs)
    used = set(map(model.buffer_of, operands))
    spans = []
    for buffer in model.buffers:
        start, length = flat.child(buffer, DATA) + 4, len(flat.numbers(buffer, DATA, "u1"))
        if buffer not in used and length >= 2 * _PAGE_BYTES:
            spans.append(range(start, start + length))
    return spans
