"""One card and one stream on it: memory, kernels and graphs. The only module that calls CuPy.

No CuPy array operation is used anywhere, because each would compile a kernel of its own at run time.
"""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import cupy
import numpy as np
from cuda.bindings import driver as bindings
from cupy.cuda import driver, runtime
from numpy.typing import DTypeLike, NDArray

from streamseg.backends.cuda.compiler import cached_file, target_for
from streamseg.errors import DeviceError

DeviceArray: TypeAlias = Any
"""This is a `cupy.ndarray`. Contiguous slices, `view` and `reshape` are free to use."""
Shape: TypeAlias = int | tuple[int, ...]
EARLY_LAUNCH_DRIVER = 12030
"""CUDA 12.3 is the first version whose graphs can hold an early launch."""
_FAILURES = runtime.CUDARuntimeError, driver.CUDADriverError, cupy.cuda.memory.OutOfMemoryError


class Kernel:
    """`kernel(grid, block, *arguments)` queues a launch.

    Device arrays, pinned arrays and None pass as pointers, `int` and `bool` as `int`, `float` as `float`, and NumPy
    scalars as what they are.
    """

    def __init__(self, function: Any, stream: Any, shared_bytes: int) -> None:
        if shared_bytes:
            driver.funcSetAttribute(function.ptr, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes)
        self._function, self._stream, self._shared_bytes = function, stream, shared_bytes

    def __call__(self, grid: Shape, block: Shape, *arguments: Any) -> None:
        values = tuple(_argument(argument) for argument in arguments)
        self._function(_shape(grid), _shape(block), values, self._shared_bytes, self._stream)

    def bound(self, block: Shape, *arguments: Any) -> Callable[[int], None]:
        """Return a quicker launcher for these arguments, on a grid of any size. The caller keeps the arrays alive."""
        values, block = tuple(map(_argument, arguments)), _shape(block)
        return lambda grid: self._function((grid,), block, values, self._shared_bytes, self._stream)


class EarlyKernel(Kernel):
    """Starts while the kernel before it still runs, and calls `wait_for_previous_kernel` (kernels/hardware.cuh).

    CuPy cannot ask for such a launch, so it goes to the driver directly.
    """

    def __call__(self, grid: Shape, block: Shape, *arguments: Any) -> None:
        overlap = bindings.CUlaunchAttribute()
        overlap.id = bindings.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        overlap.value.programmaticStreamSerializationAllowed = 1
        launch = bindings.CUlaunchConfig()
        launch.gridDimX, launch.gridDimY, launch.gridDimZ = (*_shape(grid), 1, 1)[:3]
        launch.blockDimX, launch.blockDimY, launch.blockDimZ = (*_shape(block), 1, 1)[:3]
        launch.sharedMemBytes, launch.hStream = self._shared_bytes, bindings.CUstream(self._stream.ptr)
        launch.attrs, launch.numAttrs = [overlap], 1
        values = [np.array(_argument(argument)) for argument in arguments]
        pointers = np.array([address(value) for value in values], np.uint64)
        (status,) = bindings.cuLaunchKernelEx(launch, self._function.ptr, address(pointers), 0)
        if status:
            raise driver.CUDADriverError(int(status))


class Device:
    """One GPU, with a CUDA stream of its own.

    `eager` launches kernels one by one in place of graphs. `arch`, such as 75, runs an older card's variant.
    Inside `with device:` it can be used from any thread, and CUDA's failures become `DeviceError`.
    """

    def __init__(self, index: int = 0, *, eager: bool = False, arch: int | None = None) -> None:
        self.index, self.eager = index, eager
        card = cupy.cuda.Device(index)
        card.use()
        self._target = target_for(int(card.compute_capability), arch)
        self.arch = int(self._target.partition("_")[2])
        """The kernels are compiled for this architecture, which is `__CUDA_ARCH__ / 10`."""
        self._launches_early = self.arch >= 90 and runtime.driverGetVersion() >= EARLY_LAUNCH_DRIVER
        self.multiprocessors: int = card.attributes["MultiProcessorCount"]
        self.stream = cupy.cuda.Stream(non_blocking=True, priority=-1)  # Hops go ahead of Whisper's kernels.
        self._done = cupy.cuda.Event(block=True, disable_timing=True)
        self._modules: dict[str, Any] = {}
        _, self._context = bindings.cuCtxGetCurrent()

    def __enter__(self) -> None:
        (status,) = bindings.cuCtxPushCurrent(self._context)
        if status:
            raise _device_error(driver.CUDADriverError(int(status)))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        bindings.cuCtxPopCurrent()
        if isinstance(error, _FAILURES):
            raise _device_error(error) from error

    def load(self, *files: str) -> None:
        """Load kernel files, named without `.cu`. Those that are not in the cache are compiled side by side."""
        missing = [file for file in files if file not in self._modules]
        with ThreadPoolExecutor() as pool:
            codes = list(pool.map(lambda file: cached_file(file, self._target), missing))
        for file, code in zip(missing, codes, strict=True):
            module = cupy.cuda.Module()
            module.load(code)
            self._modules[file] = module

    def kernel(self, file: str, name: str, shared_bytes: int = 0, *, early: bool = False) -> Kernel:
        """Return an `extern "C"` kernel. It launches `early` only if the card and the driver allow that."""
        self.load(file)
        kind = EarlyKernel if early and self._launches_early else Kernel
        return kind(self._modules[file].get_function(name), self.stream, shared_bytes)

    def zeros(self, shape: Shape, dtype: DTypeLike) -> DeviceArray:
        """Allocate device memory, which goes back to the driver with its last reference."""
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        memory = cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)
        runtime.memsetAsync(memory.ptr, 0, size, self.stream.ptr)
        return cupy.ndarray(shape, dtype, memory)

    def pinned(self, shape: Shape, dtype: DTypeLike) -> NDArray[Any]:
        """Allocate zeroed host memory that graphs can copy, and that kernels can read and write over the bus."""
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        array = np.frombuffer(cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(size), 0), np.uint8, size)
        array.fill(0)
        return array.view(dtype).reshape(shape)

    def upload(self, values: NDArray[Any]) -> DeviceArray:
        values = np.ascontiguousarray(values)
        array = self.zeros(values.shape, values.dtype)
        self.copy(array, values)
        self.wait()
        return array

    def download(self, array: DeviceArray) -> NDArray[Any]:
        values = np.empty(array.shape, array.dtype)
        self.copy(values, array)
        self.wait()
        return values

    def copy(self, target: Any, source: Any) -> None:
        """Queue a copy of all of `source` to the start of `target`. Both are contiguous."""
        runtime.memcpyAsync(address(target), address(source), source.nbytes, runtime.memcpyDefault, self.stream.ptr)

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        """Return a function that queues what `work` queues, as one graph unless the device is eager.

        `work` must not allocate or wait, and the caller keeps every array that it names alive.
        """
        if self.eager:
            return work
        self.stream.begin_capture(runtime.streamCaptureModeRelaxed)  # The garbage collector may free memory meanwhile.
        try:
            work()
        finally:
            graph = self.stream.end_capture()
        return lambda: graph.launch(self.stream)

    def wait(self, *, asleep: bool = False) -> None:
        """Wait, without the GIL, until all queued work is done.

        Spinning sees the end soonest, which suits a lone window or clip. A batch may queue for milliseconds behind
        other processes' work, and `asleep` leaves the core to them meanwhile.
        """
        if asleep:
            self._done.record(self.stream)
            self._done.synchronize()
        else:
            self.stream.synchronize()


@contextlib.contextmanager
def device_errors() -> Iterator[None]:
    """Turn CUDA's failures into `DeviceError`. It also serves as a decorator."""
    try:
        yield
    except _FAILURES as error:
        raise _device_error(error) from error


def _device_error(error: BaseException) -> DeviceError:
    if "out of memory" in str(error).lower():
        return DeviceError("The GPU is out of memory.", "Free some, run fewer streams or use --device cpu.")
    return DeviceError(f"The GPU failed ({error}).", "Check it with nvidia-smi and start again.")


def address(array: Any) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


def _argument(value: Any) -> np.generic:
    if isinstance(value, np.generic):
        return value
    if isinstance(value, int):
        return np.int32(value)
    if isinstance(value, float):
        return np.float32(value)
    return np.uint64(0 if value is None else address(value))


def _shape(shape: Shape) -> tuple[int, ...]:
    return shape if isinstance(shape, tuple) else (shape,)
