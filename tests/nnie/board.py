"""A pretend board: the compiled test double, and .wk files with a true header and no instructions."""

import ctypes
import struct
import zlib
from pathlib import Path

import numpy as np

NETWORK = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_uint8), ctypes.POINTER(ctypes.c_int32))


def fixed_point(values):
    return np.rint(np.asarray(values, float) * 4096).astype(np.int32)


def forged_wk(source, outputs, *, chip=12, simulator=0, segments=1, image_type=1, alignment=16):
    """`source` is (channels, height, width), and `outputs` holds pairs of a name and such a shape."""

    def node(name, shape, flags):
        channels, height, width = shape
        return struct.pack("<3I4B", height, width, channels, *flags) + name.encode()[:31].ljust(48, b"\0")

    table = bytes([0, 1, len(outputs)]).ljust(16, b"\0") + node("data", source, (0, 0, image_type, 0))
    table += b"".join(node(name, shape, (1, 0, 0, 0)) for name, shape in outputs)
    payload, trailer = bytes(range(256)) * 2, bytes(48)
    header = bytearray(192)
    struct.pack_into("<II4B", header, 8, 192, 4096, 1, 1, *divmod(chip, 10))
    struct.pack_into("<3BxII", header, 48, simulator, segments, alignment, 192 + len(table), len(payload))
    struct.pack_into("<II", header, 176, len(payload), len(trailer))
    return sealed(bytes(header) + table + payload) + trailer


def sealed(contents):
    return struct.pack("<I", zlib.crc32(contents[4:], 0xFFFFFFFF)) + contents[4:]


def build_sdk(compile_c, folder, *flags):
    """libmpi.so and libnnie.so. Neither is linked to the other."""
    for name in ("mpi", "nnie"):
        source = Path(__file__).with_name(f"board_{name}.c")
        compile_c("-O1", "-shared", "-fPIC", "-Wl,-Bsymbolic", *flags, source, "-o", folder / f"lib{name}.so")
    return folder


class Board:
    """The controls of a freshly started double. They leave libmpi's symbols local, so libnnie cannot load yet."""

    def __init__(self, sdk):
        self._library = ctypes.CDLL(str(sdk / "libmpi.so"), ctypes.RTLD_LOCAL)
        self._library.reboot()

    def set(self, **settings):
        for name, value in settings.items():
            ctypes.c_uint32.in_dll(self._library, name).value = value

    def number(self, name):
        return ctypes.c_int.in_dll(self._library, name).value

    def _words(self, name):
        return ctypes.string_at(ctypes.addressof(ctypes.c_char.in_dll(self._library, name))).decode()

    @property
    def calls(self):
        return [
            call.removeprefix("HI_MPI_").removeprefix("SVP_NNIE_") for call in self._words("calls").split()
        ]

    @property
    def objections(self):
        return self._words("objections").splitlines()

    @property
    def held(self):
        """Blocks, models, registered tasks and started systems that have not been released."""
        return self._library.held()

    def compute_with(self, shape, network):
        """`network` takes the planes of bytes that reached the engine, and gives the outputs in float."""

        def run(pixels, results):
            outputs = network(np.ctypeslib.as_array(pixels, (1, *shape)))
            packed = np.concatenate([fixed_point(output).ravel() for output in outputs])
            ctypes.memmove(results, packed.ctypes.data, packed.nbytes)

        self._callback = NETWORK(run)
        ctypes.c_void_p.in_dll(self._library, "network").value = ctypes.cast(
            self._callback, ctypes.c_void_p
        ).value
