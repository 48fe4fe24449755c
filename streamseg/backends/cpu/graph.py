"""Write an ONNX graph operator by operator, and run it."""

import sys
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import DTypeLike, NDArray
from onnx import TensorProto, helper, numpy_helper

from streamseg.timebase import Floats

_IR_VERSION, _OPSET = 8, 18  # The newest versions that `onnx` knows may be ahead of ONNX Runtime.


class Network:
    """A compiled graph. A call runs on the caller's thread alone, without the GIL; calls may overlap."""

    def __init__(self, model: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def outputs(self, **inputs: NDArray[Any]) -> list[Floats]:
        outputs: list[Floats] = self._session.run(None, inputs)
        return outputs


class Graph:
    """Writes a graph. Its values are known by name, and an array given as an operand becomes a constant."""

    def __init__(self) -> None:
        self._model = helper.make_model(
            helper.make_graph([], "streamseg", [], []),
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", _OPSET), helper.make_opsetid("com.microsoft", 1)],
        )
        self._graph = self._model.graph

    def input(self, name: str, *shape: int | str, dtype: DTypeLike = np.float32) -> str:
        """A named dimension may differ from call to call."""
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def op(self, kind: str, *operands: str | NDArray[Any], **attributes: Any) -> str:
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        result = f"{kind}{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(kind, names, [result], result, **attributes))
        return result

    def slice(self, x: str, axis: int, start: int, stop: int = sys.maxsize) -> str:
        return self.op("Slice", x, *np.array([[start], [stop], [axis]], np.int64))

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, np.array(shape, np.int64))

    def reduce(self, kind: str, x: str, axis: int) -> str:
        """The axis stays, with a length of one."""
        return self.op(f"Reduce{kind}", x, np.array([axis], np.int64))

    def compile(self, *outputs: str) -> Network:
        self._graph.output.extend(helper.make_tensor_value_info(each, TensorProto.FLOAT, None) for each in outputs)
        return Network(self._model.SerializeToString())

    def _constant(self, array: NDArray[Any]) -> str:
        name = f"constant{len(self._graph.initializer)}"
        dtype = np.float32 if array.dtype.kind == "f" else np.int64
        self._graph.initializer.append(numpy_helper.from_array(array.astype(dtype, copy=False), name))
        return name
