"""Adjoin as a backend for the `onnx` package, which this module needs. See `onnx.backend.base`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from adjoin._devices import devices
from adjoin._errors import BindingError, UnsupportedError
from adjoin._onnx import Model, load_onnx

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class BackendRep(base.BackendRep):  # type: ignore[misc]
    """A model that is ready to run."""

    def __init__(self, model: Model, output_names: Sequence[str]) -> None:
        self._model = model
        self._input_names = [port.name for port in model.inputs]
        self._output_names = list(output_names)
        self._outputs = base.namedtupledict("Outputs", self._output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the model's order or one array. Gives NumPy arrays."""
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) != len(self._input_names):
                raise BindingError(f"model: expected {self._input_names}, got {len(listed)} inputs")
            inputs = dict(zip(self._input_names, listed, strict=True))
        outputs = self._model(**inputs)
        named: tuple[Any, ...] = self._outputs(
            *(np.asarray(outputs[name]) for name in self._output_names)
        )
        return named


class Backend(base.Backend):  # type: ignore[misc]
    """Devices are "CPU", "CUDA" and "CUDA:1". What Adjoin lacks raises its UnsupportedError."""

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether Adjoin has the device, and all of the model's operators and element types."""
        try:
            load_onnx(model.SerializeToString())
        except UnsupportedError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Takes `load_onnx`'s `precision`, `policy` and `threads`, and ignores other options."""
        options = {key: kwargs[key] for key in ("precision", "policy", "threads") if key in kwargs}
        loaded = load_onnx(model.SerializeToString(), device=device.lower(), **options)
        return BackendRep(loaded, [output.name for output in model.graph.output])

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, in the opset `opset_version` or else in the newest."""
        helper = onnx.helper
        code_of = helper.np_dtype_to_tensor_dtype
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        sources = [
            helper.make_tensor_value_info(name, code_of(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        names = list(filter(None, node.output))
        results = [helper.make_empty_tensor_value_info(name) for name in names]
        for result, (dtype, _) in zip(results, outputs_info or (), strict=False):
            result.type.tensor_type.elem_type = code_of(np.dtype(dtype))
        opset = kwargs.get("opset_version") or onnx.defs.onnx_opset_version()
        graph = helper.make_graph([node], node.op_type, sources, results)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        return cls.prepare(onnx.shape_inference.infer_shapes(model), device, **kwargs).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        wanted = device.lower()
        names = map(str, devices())
        return wanted == "cpu" or any(wanted in (name, name.partition(":")[0]) for name in names)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
