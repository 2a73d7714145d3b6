"""A read-only view of a stored torch.nn.Module."""

from dataclasses import dataclass
from typing import Any

from detsdk.arrays import Floats
from detsdk.formats.checkpoint.archive import Archive
from detsdk.formats.checkpoint.inert_pickle import Record
from detsdk.formats.checkpoint.numpy_values import plain


@dataclass(frozen=True)
class Module:
    record: Record
    archive: Archive
    path: str
    """Its place in the tree, such as `model.2.cv1`."""

    @property
    def kind(self) -> str:
        return self.record.name.rpartition(".")[2]

    @property
    def children(self) -> list["Module"]:
        return [self[name] for name in self.record.state["_modules"]]

    def __getitem__(self, name: str) -> "Module":
        return Module(self.record.state["_modules"][name], self.archive, f"{self.path}.{name}".lstrip("."))

    def __contains__(self, name: str) -> bool:
        return self.record.state["_modules"].get(name) is not None

    def setting(self, name: str, default: Any = None) -> Any:
        return plain(self.record.state.get(name, default))

    def pair(self, name: str) -> list[int]:
        """A setting that PyTorch takes as one number or as (height, width)."""
        value = self.record.state[name]
        height, width = value if isinstance(value, tuple | list) else (value, value)
        return [int(height), int(width)]

    def tensor(self, name: str) -> Floats:
        state = self.record.state
        return self.archive.tensor(
            state["_parameters"].get(name) or state["_buffers"].get(name) or state[name]
        )

    def has_tensor(self, name: str) -> bool:
        state = self.record.state
        return any(
            isinstance(held.get(name), Record) for held in (state["_parameters"], state["_buffers"], state)
        )
