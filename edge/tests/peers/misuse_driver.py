"""Misuses the emulated driver in each way that it must refuse. `edge/tests/cli/emulator.rs` runs it under the emulator.

The codes are those of NVIDIA's `cuda.h`. Each case has a process of its own, since a kernel's fault is sticky.
"""

import ctypes
import multiprocessing
import os
import struct
import threading
from ctypes import byref, c_size_t, c_uint64, c_void_p
from pathlib import Path

INVALID_VALUE, INVALID_IMAGE, INVALID_CONTEXT, INVALID_HANDLE = 1, 200, 201, 400
ILLEGAL_ADDRESS, OUT_OF_RESOURCES, MISALIGNED = 700, 701, 716
CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED = 900, 901


class Gpu:
    def __init__(self):
        self.cuda = ctypes.CDLL("libcuda.so.1")
        assert hasattr(self.cuda, "edgeval_emulator_count"), "this is only for the emulator"
        context, module, self.kernel, self.stream = c_void_p(), c_void_p(), c_void_p(), c_void_p()
        fatbin = (Path(os.environ["EDGEVAL_EMULATOR_COMPILED"]) / "cuda12.fatbin").read_bytes()
        assert self.cuda.cuInit(0) == 0
        assert self.cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
        assert self.cuda.cuCtxSetCurrent(context) == 0
        assert self.cuda.cuModuleLoadData(byref(module), fatbin) == 0
        assert self.cuda.cuModuleGetFunction(byref(self.kernel), module, b"softcap") == 0
        assert self.cuda.cuStreamCreate(byref(self.stream), 1) == 0
        self.buffer = c_uint64()
        assert self.allocate(self.buffer) == 0

    def allocate(self, address=None):
        return self.cuda.cuMemAlloc_v2(byref(c_uint64() if address is None else address), c_size_t(4096))

    def launch(self, address=None, width=1024, rows=1, threads=256, shared=0, more=b""):
        arguments = struct.pack("QIIff", address or self.buffer.value, 0, width, 30.0, 0.1) + more
        size = c_size_t(len(arguments))
        pointer = ctypes.cast(arguments, c_void_p)
        extra = (c_void_p * 5)(1, pointer, 2, ctypes.addressof(size), None)
        return self.cuda.cuLaunchKernel(self.kernel, 8, rows, 1, threads, 1, 1, shared, self.stream, None, extra)

    def wait(self):
        return self.cuda.cuStreamSynchronize(self.stream)

    def run(self, **options):
        return self.launch(**options) or self.wait()

    def download(self, size):
        host = ctypes.create_string_buffer(size)
        return self.cuda.cuMemcpyDtoHAsync_v2(host, self.buffer, c_size_t(size), self.stream) or host.raw

    def free(self):
        return self.cuda.cuMemFree_v2(self.buffer)

    def begin(self):
        return self.cuda.cuStreamBeginCapture_v2(self.stream, 1)

    def end(self, graph=None):
        return self.cuda.cuStreamEndCapture(self.stream, byref(c_void_p() if graph is None else graph))


def on_another_thread(gpu):
    results = []
    thread = threading.Thread(target=lambda: results.append(gpu.allocate()))
    thread.start()
    thread.join()
    return results[0]


def graph_over_freed_memory(gpu):
    graph, executable = c_void_p(), c_void_p()
    assert [gpu.begin(), gpu.launch(), gpu.end(graph)] == [0, 0, 0]
    assert gpu.cuda.cuGraphInstantiateWithFlags(byref(executable), graph, c_uint64(0)) == 0
    assert [gpu.cuda.cuGraphLaunch(executable, gpu.stream), gpu.wait(), gpu.free()] == [0, 0, 0]
    return gpu.cuda.cuGraphLaunch(executable, gpu.stream) or gpu.wait()


HOST = ctypes.create_string_buffer(8192)
CASES = {
    "a right launch": (0, lambda gpu: gpu.run()),
    "fresh memory": (b"\xff" * 4096, lambda gpu: gpu.download(4096)),
    "too many threads": (OUT_OF_RESOURCES, lambda gpu: gpu.launch(threads=288)),
    "too large a grid": (INVALID_VALUE, lambda gpu: gpu.launch(rows=65536)),
    "an empty grid": (INVALID_VALUE, lambda gpu: gpu.launch(rows=0)),
    "too much shared memory": (INVALID_VALUE, lambda gpu: gpu.launch(shared=49 << 10)),
    "arguments of another size": (INVALID_VALUE, lambda gpu: gpu.launch(more=bytes(8))),
    "a misaligned pointer": (MISALIGNED, lambda gpu: gpu.run(address=gpu.buffer.value + 2)),
    "a pointer of the host": (ILLEGAL_ADDRESS, lambda gpu: gpu.run(address=ctypes.addressof(HOST))),
    "a freed pointer": (ILLEGAL_ADDRESS, lambda gpu: gpu.free() or gpu.run()),
    "a kernel that overruns": (ILLEGAL_ADDRESS, lambda gpu: gpu.run(width=1025)),
    "any call after that": (ILLEGAL_ADDRESS, lambda gpu: gpu.launch(width=1025) or gpu.allocate()),
    "a copy that overruns": (INVALID_VALUE, lambda gpu: gpu.download(4097)),
    "freeing twice": (INVALID_VALUE, lambda gpu: gpu.free() or gpu.free()),
    "a thread with no context": (INVALID_CONTEXT, on_another_thread),
    "a destroyed stream": (INVALID_HANDLE, lambda gpu: gpu.cuda.cuStreamDestroy_v2(gpu.stream) or gpu.wait()),
    "a module that is no fatbin": (INVALID_IMAGE, lambda gpu: gpu.cuda.cuModuleLoadData(byref(c_void_p()), HOST)),
    "allocating during a capture": (CAPTURE_UNSUPPORTED, lambda gpu: gpu.begin() or gpu.allocate()),
    "waiting during a capture": (CAPTURE_UNSUPPORTED, lambda gpu: gpu.begin() or gpu.wait()),
    "ending a spoilt capture": (CAPTURE_INVALIDATED, lambda gpu: gpu.begin() or (gpu.wait() and gpu.end())),
    "a graph over freed memory": (ILLEGAL_ADDRESS, graph_over_freed_memory),
}


def check(name):
    expected, misuse = CASES[name]
    found = misuse(Gpu())
    assert found == expected, f"{name}: {found}, not {expected}"


if __name__ == "__main__":
    for name in CASES:
        process = multiprocessing.Process(target=check, args=[name])
        process.start()
        process.join()
        assert process.exitcode == 0, name
        print("ok:", name, flush=True)
