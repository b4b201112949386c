"""A little of the CUDA driver through ctypes. It works on a real driver and on the stand-in in c_tests."""

import contextlib
import ctypes
from ctypes import byref, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

KERNELS = Path(__file__).parents[2] / "c_tests/support/kernels.ptx"
NON_BLOCKING = 1
NOT_READY = 600


class Driver:
    """Device 0's primary context. Addresses and streams are integers. Raises OSError if there is no device."""

    def __init__(self):
        self.cuda = ctypes.CDLL("libcuda.so.1")
        self.is_standin = hasattr(self.cuda, "standin_controls")
        self.call("cuInit", 0)
        self.call("cuCtxSetCurrent", c_void_p(self.make("cuDevicePrimaryCtxRetain", 0)))
        self.kernels = {}
        self.load(KERNELS, "store_word", "gate")

    def load(self, ptx, *names):
        module = c_void_p(self.make("cuModuleLoadData", ptx.read_bytes()))
        self.kernels |= {name: self.make("cuModuleGetFunction", module, name.encode()) for name in names}

    def call(self, name, *arguments):
        result = getattr(self.cuda, name)(*arguments)
        if result != 0:
            raise OSError(f"{name} gave {result}")

    def make(self, name, *arguments):
        out = c_void_p()
        self.call(name, byref(out), *arguments)
        return out.value

    def device_count(self):
        count = c_int()
        self.call("cuDeviceGetCount", byref(count))
        return count.value

    def stream(self):
        return self.make("cuStreamCreate", NON_BLOCKING)

    def synchronize(self):
        self.call("cuCtxSynchronize")

    def is_busy(self, stream):
        return self.cuda.cuStreamQuery(c_void_p(stream)) == NOT_READY

    def upload(self, data):
        address = self.make("cuMemAlloc_v2", c_size_t(max(len(data), 1)))
        self.call("cuMemcpyHtoD_v2", c_void_p(address), data, c_size_t(len(data)))
        self.synchronize()
        return address

    def pinned_word(self):
        word = c_uint32.from_address(self.make("cuMemHostAlloc", c_size_t(4), 0))
        word.value = 0
        return word

    def launch(self, kernel, stream, *arguments, threads=1):
        pointers = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        function = c_void_p(self.kernels[kernel])
        self.call("cuLaunchKernel", function, 1, 1, 1, threads, 1, 1, 0, c_void_p(stream), pointers, None)

    def store(self, stream, address, word, after=0.0):
        """Enqueues a kernel that runs for `after` seconds, and then stores 32 bits."""
        self.launch("store_word", stream, c_void_p(address), c_uint32(word), c_uint64(int(after * 1e9)))

    @contextlib.contextmanager
    def gate(self, stream, *, synchronize=True):
        """Holds the stream until the block ends, or calls the function that it is given."""
        word = self.pinned_word()

        def open_gate():
            word.value = 1

        self.launch("gate", stream, c_void_p(ctypes.addressof(word)))
        try:
            yield open_gate
        finally:
            open_gate()
            if synchronize:
                self.synchronize()

    @contextlib.contextmanager
    def capture(self, stream):
        self.call("cuStreamBeginCapture_v2", c_void_p(stream), 0)
        yield
        graph = c_void_p()
        self.call("cuStreamEndCapture", c_void_p(stream), byref(graph))
        self.call("cuGraphDestroy", graph)

    @contextlib.contextmanager
    def on_device(self, ordinal):
        self.call("cuCtxPushCurrent_v2", c_void_p(self.make("cuDevicePrimaryCtxRetain", ordinal)))
        yield
        self.make("cuCtxPopCurrent_v2")
