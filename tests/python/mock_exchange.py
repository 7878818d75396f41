"""Launches on the mock driver, with tensors that have DLPack's exchange API. Prints who waited for whom."""

import ctypes
import json
import os
from ctypes import (
    CFUNCTYPE,
    POINTER,
    c_int,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)

import kstamp

CUDA, FLOAT = 2, 2


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("rank", c_int32),
        ("code_and_bits", c_uint8 * 2),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


Borrow = CFUNCTYPE(c_int, ctypes.py_object, POINTER(DLTensor))
CurrentStream = CFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))


class Exchange(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("unused", c_void_p * 4),
        ("borrow", Borrow),
        ("current_stream", CurrentStream),
    )


def tensor_type(stream):
    """That of a library whose current stream is `stream`."""

    def borrow(tensor, out):
        out[0] = DLTensor(tensor.address, (CUDA, 0), len(tensor.shape), (FLOAT, 32), 1, tensor.shape)
        return 0

    def current_stream(_type, _gpu, out):
        out[0] = stream
        return 0

    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
        ("PyCapsule_New", ctypes.pythonapi)
    )

    class Tensor:
        exchange = Exchange((1, 3), borrow=Borrow(borrow), current_stream=CurrentStream(current_stream))
        __dlpack_c_exchange_api__ = new_capsule(ctypes.addressof(exchange), b"dlpack_exchange_api", None)

        def __init__(self, address, *shape):
            self.address, self.shape = address, (c_int64 * len(shape))(*shape)

    return Tensor


def main():
    runtime = kstamp.Runtime()
    driver = ctypes.CDLL(os.environ["KSTAMP_DRIVER"])
    streams = {name: c_void_p() for name in ("first", "second", "given")}
    for stream in streams.values():
        driver.cuStreamCreate(ctypes.byref(stream), 0)
    first, second = tensor_type(streams["first"].value), tensor_type(streams["second"].value)

    def waits():
        counts = {f"{a} for {b}": driver.mock_waits(streams[a], streams[b]) for a in streams for b in streams}
        return {name: count for name, count in counts.items() if count}

    plan = runtime.plan("conv", dtype="f32", in_channels=1, out_channels=1, input=[4], kernel=[1])
    tensors = {"input": first(256, 1, 4, 1), "weight": first(512, 1, 1, 1), "output": first(768, 1, 4, 1)}
    template = kstamp.Template.from_string("idle.cu", "__global__ void idle(float*, float*) {}")
    kernel = runtime.compile(template, "idle")
    one = kstamp.Geometry(1, 1)
    launches = [
        lambda: plan.run(**tensors),
        lambda: plan.run(**tensors, stream=streams["first"].value),
        lambda: plan.run(**tensors, stream=streams["given"].value),
        lambda: kernel.launch(one, first(256, 4), first(512, 4), stream=streams["given"].value),
        lambda: kernel.launch(one, second(256, 4), first(512, 4)),
        lambda: plan.run(**tensors, workspace=second(1024, 4)),
    ]
    for launch in launches:
        launch()
        print(json.dumps(waits()))


if __name__ == "__main__":
    main()
