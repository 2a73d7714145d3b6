"""Changes a model's bytes in memory. Each edit takes microseconds, where writing the model afresh takes a second."""

import struct
from collections.abc import Sequence

import numpy as np

from detsdk.formats.flatbuffer import Flatbuffer
from detsdk.formats.litert.model import (
    BATCH_MATMUL,
    FULLY_CONNECTED,
    INPUTS,
    OPERATOR_CODES,
    OPERATORS,
    OPTIONS,
    OUTPUTS,
    SIGNATURES,
    LitertModel,
)

_CODE_INDEX, _OPTIONS_TYPE = 0, 3  # of Operator
_BATCH_MATMUL_OPTIONS = 101
# Those options with only adj_y set: a list of fields, and then the table, which starts with the way back to it.
_ADJOINT_FIELDS, _ADJOINT_TABLE = struct.pack("<4H", 8, 8, 0, 4), struct.pack("<i?3x", 8, True)


def extract_subgraph(
    model: LitertModel, data: bytes, operators: Sequence[int], source: int, outputs: Sequence[int]
) -> bytes:
    """Cut `data`, which is `model` or an edit of it, down to the operators at these positions, with new ends."""
    flat = Flatbuffer(bytearray(data))
    vector = flat.child(model.subgraph, OPERATORS)
    kept = [model.operators[position].table for position in operators]
    offsets = [table - (vector + 4 + 4 * place) for place, table in enumerate(kept)]
    struct.pack_into(f"<{len(kept) + 1}I", flat.data, vector, len(kept), *offsets)
    for table, field, values in (
        (model.subgraph, INPUTS, [source]),
        (model.subgraph, OUTPUTS, outputs),
        (flat.root, SIGNATURES, []),
    ):
        if flat.slot(table, field):
            flat.set_vector(table, field, np.array(values, "<i4"))
    return bytes(flat.data)


def with_delegated_attention(model: LitertModel) -> LitertModel:
    """Restate each FULLY_CONNECTED of a detsdk export as a BATCH_MATMUL with the same result.

    Exports use the first for attention, because GPUs get it right. The CPU delegate takes only the second.
    """
    products = [operator for operator in model.operators if operator.code == FULLY_CONNECTED]
    if not products:
        return model
    flat = Flatbuffer(bytearray(model.data))
    for product in products:
        struct.pack_into("B", flat.data, flat.slot(product.table, _OPTIONS_TYPE), _BATCH_MATMUL_OPTIONS)
        flat.set_table(product.table, OPTIONS, _ADJOINT_FIELDS, _ADJOINT_TABLE)
    code = flat.tables(flat.root, OPERATOR_CODES)[flat.number(products[0].table, _CODE_INDEX, "<I")]
    for field, kind, value in (
        (0, "b", BATCH_MATMUL),
        (2, "<i", 1),
        (3, "<i", BATCH_MATMUL),
    ):  # 2 is its version
        struct.pack_into(kind, flat.data, flat.slot(code, field), value)
    return LitertModel(bytes(flat.data))
