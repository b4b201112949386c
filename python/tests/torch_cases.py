"""Named CUDA tensors on which fvm must agree with stock PyTorch."""

import math
import warnings

INTEGERS = ("uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64")
FLOATS = ("float16", "bfloat16", "float32", "float64")
FLOAT8S = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu")
COMPLEXES = ("complex32", "complex64", "complex128")


def outcome(function, *arguments):
    """What a call returns or raises, in a form that tells 1 from 1.0 and 0.0 from -0.0, and equates NaNs."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return repr(function(*arguments))
    except Exception as error:
        return type(error), str(error).splitlines()[0]


def plain(torch, driver):
    """Those that fvm itself reads. On the stand-in, none that PyTorch needs a kernel to make or to read."""
    noise = torch.randint(256, (64,), dtype=torch.uint8, generator=torch.Generator().manual_seed(1))
    for name in INTEGERS + FLOATS + COMPLEXES + FLOAT8S * (torch.__version__ >= "2.10"):
        dtype = getattr(torch, name)
        for byte in (0x00, 0x7F, 0x80, 0xA5, 0xFF):
            yield f"{name} of {byte:#x}", torch.full((dtype.itemsize,), byte, dtype=torch.uint8).cuda().view(dtype)
        yield f"{name} at an offset", noise.cuda().view(dtype)[3]
    for value in (True, False, -0.0, -math.inf):
        yield repr(value), torch.tensor([[[value]]]).cuda()
    weight = torch.nn.Parameter(torch.tensor(3.0).cuda())
    yield "parameter", weight
    with torch.inference_mode():
        inferred = torch.tensor(4.0).cuda()
    yield "inference tensor", inferred
    if not driver.is_standin:
        yield "loss", weight * weight
        yield from lazy_views(torch, "cuda")


def lazy_views(torch, device):
    for name in FLOATS:
        yield f"negative {name}", torch._neg_view(torch.tensor(1.5, dtype=getattr(torch, name)).to(device))
    number = torch.tensor(1 + 2j).to(device)
    yield "conjugate", number.conj()
    yield "imaginary part of a conjugate", number.conj().imag
    yield "negative conjugate", torch._neg_view(number.conj())


def odd(torch):
    """Those that fvm may leave to PyTorch."""

    class Subclass(torch.Tensor):
        def item(self):
            return "its own"

    one = torch.ones(1).cuda()
    yield "empty", one[:0]
    yield "two elements", one.expand(2)
    yield "negative integer", torch._neg_view(torch.tensor(3, dtype=torch.uint8).cuda())
    yield "opaque bits", one.view(torch.bits16)[0]
    for name in ("float4_e2m1fn_x2", *FLOAT8S):
        if hasattr(torch, name):
            yield name, one.view(getattr(torch, name))[0]
    yield "zero without memory", torch._efficientzerotensor((), device="cuda")
    yield "sparse", torch.ones(1).to_sparse().cuda()
    yield "subclass", one.as_subclass(Subclass)
    yield "meta", one.to("meta")
    yield "cpu", one.cpu()
