"""The three calls on real PyTorch, CuPy, JAX and Numba arrays, against each array's own item()."""

import abi
import numpy as np
import pytest
import torch_cases
from fakes import LEGACY_STREAM
from setups import with_driver

import fvm


def through_fvm(read, array):
    """Reads, and checks that the library did it."""
    before = abi.device_reads()
    value = read(array)
    assert abi.device_reads() == before + 1
    return value


def test_torch_values(torch, driver, read):
    for name, tensor in torch_cases.plain(torch, driver):
        assert repr(through_fvm(read, tensor)) == repr(tensor.item()), name


def test_torch_lazy_views(torch, read):
    on_host = dict(torch_cases.lazy_views(torch, "cpu"))
    for name, tensor in torch_cases.lazy_views(torch, "cuda"):
        assert repr(through_fvm(read, tensor)) == repr(on_host[name].item()), name


def test_torch_oddities_give_its_own_value_or_error(torch, read):
    for name, tensor in torch_cases.odd(torch):
        assert torch_cases.outcome(read, tensor) == torch_cases.outcome(lambda t: t.item(), tensor), name


def test_a_tensor_inside_vmap_gives_its_own_error(torch, read):
    with pytest.raises(RuntimeError, match="vmap"):
        torch.vmap(read)(torch.ones(3).cuda())


def test_torch_reads_follow_the_current_stream(torch, driver, read):
    tensor = torch.zeros(1, dtype=torch.int32).cuda()
    torch.cuda.synchronize()
    for value, stream in enumerate([torch.cuda.Stream(), torch.cuda.default_stream()], 1):
        with torch.cuda.stream(stream):
            driver.store(stream.cuda_stream, tensor.data_ptr(), value, after=0.02)
            assert read(tensor) == value


def test_an_unprepared_torch_batch_is_right(torch):
    code = """
import torch, torch_cases
tensors = [tensor for _, tensor in torch_cases.plain(torch, driver)] * 8
expected = repr([tensor.item() for tensor in tensors])
print(repr(fvm.items(tensors)) == expected, repr(fvm.item_async(tensors).result()) == expected)
"""
    run = with_driver(code)
    assert run.stdout == "True True\n", run.stderr


@pytest.mark.parametrize("capture", [False, True])
def test_under_torch_compile_a_read_is_the_tensors_own(torch, capture):
    def outcome(read):
        torch._dynamo.reset()
        graphs = []

        def backend(graph, _inputs):
            graphs.append([node.target for node in graph.graph.nodes if node.op == "call_method"])
            return graph

        compiled = torch.compile(lambda x: x + read(x), fullgraph=True, backend=backend)
        try:
            return compiled(torch.tensor(2.0)).item(), graphs
        except torch._dynamo.exc.Unsupported as error:
            return str(error).splitlines()[0]

    with torch._dynamo.config.patch(capture_scalar_outputs=capture):
        own = outcome(lambda x: x.item())
        assert outcome(lambda x: fvm.item(x)) == own
        assert outcome(lambda x: fvm.lazy_item(x)) == own
        assert outcome(lambda x: fvm.items({"loss": [x], "lr": 0.1})["loss"][0]) == own
    assert not capture or own[0] == 4


@pytest.mark.usefixtures("gpu")
def test_a_pending_loss_keeps_its_value_when_the_memory_is_reused(torch):
    torch.cuda._sleep(20_000_000)
    pending = [fvm.item_async(torch.full((), float(step), device="cuda")) for step in range(100)]
    assert [read.result() for read in pending] == list(range(100))


def test_torch_takes_a_lazy_number_as_the_plain_one(torch):
    lazy = fvm.lazy_item(torch.tensor(2.5, requires_grad=True).cuda())
    tensor = alias = torch.ones(2)
    tensor += lazy
    assert tensor is alias
    assert (lazy * tensor - lazy).tolist() == [6.25] * 2
    assert torch.mul(tensor, other=lazy).tolist() == [8.75] * 2


def test_cupy_values(cupy, read):
    bits = cupy.asarray(np.random.default_rng(1).integers(256, size=64, dtype=np.uint8))
    for dtype in "?bBhHiIlLqQefdFD":
        array = (cupy.asarray([False, True]) if dtype == "?" else bits.view(dtype))[1:2]
        assert repr(through_fvm(read, array)) == repr(array.item()), dtype
    with pytest.raises(ValueError, match="size 1"):
        read(bits)


def test_cupy_bfloat16(cupy, read):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    assert through_fvm(read, cupy.asarray(np.array([-2.5], bfloat16))) == -2.5


def test_cupy_reads_follow_the_current_stream(cupy, gpu, read):
    array = cupy.asarray(np.int32(0))
    gpu.synchronize()
    for value, stream in enumerate([cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream.ptds], 1):
        with stream:
            gpu.store(stream.ptr, array.data.ptr, value, after=0.02)
            assert read(array) == value


def test_jax_values(jax, read):
    for dtype in ("bool", "int8", "uint32", "float16", "bfloat16", "float32", "complex64", "float8_e4m3fn"):
        array = jax.device_put(np.array([2.75]).astype(dtype))
        assert repr(through_fvm(read, array)) == repr(array.item()), dtype


def test_jax_oddities_give_its_own_value_or_error(jax, read):
    deleted = jax.device_put(1.0)
    deleted.delete()
    on_host = jax.device_put(np.float32(2), jax.devices("cpu")[0])
    for array in (deleted, on_host, jax.device_put(np.ones(2)), jax.device_put(np.array(-3).astype("int4"))):
        assert torch_cases.outcome(read, array) == torch_cases.outcome(lambda a: a.item(), array)


@pytest.fixture(scope="module")
def slow_increment(jax):
    """Adds 2000 to a scalar that it is given for good, in a few milliseconds on the device."""
    return jax.jit(lambda x: jax.lax.fori_loop(0, 2000, lambda _, y: y + 1, x), donate_argnums=0)


def test_jax_reads_follow_its_computation(jax, read, slow_increment):
    array = jax.device_put(np.int32(0))
    for step in range(1, 4):
        array = slow_increment(array)
        assert through_fvm(read, array) == 2000 * step


def test_a_pending_jax_read_keeps_its_value_through_a_donation(jax, slow_increment):
    array = slow_increment(jax.device_put(np.int32(0)))
    pending = fvm.item_async(array)
    assert slow_increment(array).item() == 4000
    assert pending.result() == 2000


def test_a_jax_read_does_not_wait_for_another_librarys_work(jax, gpu, read):
    array = jax.device_put(np.float32(2.5))
    read(array)  # JAX compiles its copy, which waits for the device.
    with gpu.gate(LEGACY_STREAM):
        assert through_fvm(read, array) == 2.5
        assert gpu.is_busy(LEGACY_STREAM)


def test_numba_values(numba_cuda, read):
    for dtype in "?bBhHiIlLefdFD":
        values = np.array([0, 2.75]).astype(dtype)
        assert repr(through_fvm(read, numba_cuda.to_device(values)[1:])) == repr(values[1].item()), dtype
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        read(numba_cuda.to_device(values))


def test_numba_reads_follow_the_arrays_stream(numba_cuda, gpu, read):
    for stream in (numba_cuda.stream(), 0):
        array = numba_cuda.to_device(np.int32([0]), stream=stream)
        gpu.store(int(stream), array.__cuda_array_interface__["data"][0], 7, after=0.02)
        assert read(array) == 7


def test_one_batch_takes_every_framework(torch, cupy, jax):
    arrays = [torch.tensor(1, device="cuda"), cupy.asarray(2.5), jax.device_put(True), np.array(4j), torch.tensor(5)]
    for array in arrays:
        fvm.prepare(array.device)
    assert repr(fvm.items(arrays * 16)) == repr([1, 2.5, True, 4j, 5] * 16)
