"""Devices."""

from __future__ import annotations

from adjoin import _core
from adjoin._errors import DeviceError


class Device:
    """Names a device: "cpu", "cuda", "vulkan" or "webgpu", each with an optional ":index".

    "auto" stands for the best device that can run a graph.

    It equals the text that it prints as. Whether the device is present shows when it is used.
    """

    __slots__ = ("_text",)

    def __init__(self, device: Device | str = "cpu") -> None:
        if not isinstance(device, Device | str):
            raise DeviceError(f"expected a device or its name, got {device!r}")
        self._text = _core.parse_device(str(device))

    @staticmethod
    def cpu() -> Device:
        """The host."""
        return Device("cpu")

    @staticmethod
    def cuda(index: int = 0) -> Device:
        """An NVIDIA GPU."""
        return Device(f"cuda:{index}")

    @staticmethod
    def vulkan(index: int = 0) -> Device:
        """A GPU of any maker."""
        return Device(f"vulkan:{index}")

    @staticmethod
    def webgpu(index: int = 0) -> Device:
        """A GPU that wgpu-native reaches."""
        return Device(f"webgpu:{index}")

    @property
    def kind(self) -> str:
        """The name without the index."""
        return self._text.partition(":")[0]

    @property
    def index(self) -> int:
        """Which device of its kind this is."""
        return int(self._text.partition(":")[2] or 0)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device | str) and self._text == str(other)

    def __hash__(self) -> int:
        return hash(self._text)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Device({self._text!r})"


class DeviceInfo(Device):
    """A device that is present, with its maker's name for it and what Adjoin makes use of.

    `is_software` marks a GPU that the CPU imitates, which "auto" never picks.
    """

    __slots__ = ("abilities", "is_software", "memory_bytes", "name")

    def __init__(
        self, device: Device | str, name: str, abilities: str, memory_bytes: int, is_software: bool
    ) -> None:
        super().__init__(device)
        self.name = name
        self.abilities = abilities
        self.memory_bytes = memory_bytes
        self.is_software = is_software

    def __repr__(self) -> str:
        return f"DeviceInfo({str(self)!r}, {self.name!r})"


def devices() -> list[DeviceInfo]:
    """The devices that are present, the CPU first."""
    return [DeviceInfo(*fields) for fields in _core.devices()]
