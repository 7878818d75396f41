"""`embedding_bag` with `sparse`, `scale_grad_by_freq` and `max_norm`."""

import subprocess
import sys

import pytest
from torch_support import DEVICE, ON_GPU, F, assert_close, exact, kt, torch, uniform

INDICES = torch.tensor([4, 1, 4, 0, 7, 4, 1, 2])
OFFSETS = torch.tensor([0, 3, 3, 6])


def gradients(function, table, weights, gradient, **options):
    leaves = [None if each is None else each.clone().requires_grad_() for each in (table, weights)]
    indices, offsets = INDICES.to(table.device), OFFSETS.to(table.device)
    function(indices, leaves[0], offsets, per_sample_weights=leaves[1], **options).backward(gradient)
    return [None if each is None else each.grad for each in leaves]


@pytest.mark.parametrize(("sparse", "scales"), [(True, False), (False, True), (True, True)])
@pytest.mark.parametrize(("mode", "dtype"), [("sum", torch.float16), ("mean", torch.float32)])
def test_a_gradient_by_rows_is_the_dense_one(mode, dtype, sparse, scales):
    tensors = [uniform(9, 8, dtype=dtype), uniform(8, dtype=dtype) if mode == "sum" else None]
    tensors.append(uniform(4, 8, dtype=dtype))
    options = {"mode": mode, "padding_idx": -2}
    for_table, for_weights = gradients(
        kt.embedding_bag, *tensors, sparse=sparse, scale_grad_by_freq=scales, **options
    )
    wanted, wanted_for_weights = gradients(F.embedding_bag, *map(exact, tensors), **options)
    if scales:
        wanted = wanted / INDICES.bincount(minlength=9).clamp(min=1)[:, None]
    assert for_table.is_sparse == sparse and for_table.dtype == dtype
    assert not sparse or for_table._indices().tolist() == [[0, 1, 2, 4]]
    assert_close(for_table.to_dense(), wanted)
    if mode == "sum":
        assert_close(for_weights, wanted_for_weights)


def test_a_scaled_gradient_does_not_overflow_where_its_share_fits():
    gradient = torch.full((4, 8), 60000, dtype=torch.float16, device=DEVICE)
    table = uniform(9, 8, dtype=torch.float16)
    for_table, _ = gradients(kt.embedding_bag, table, None, gradient, mode="sum", scale_grad_by_freq=True)
    assert for_table[4].tolist() == [60000] * 8


@pytest.mark.parametrize("compiles", [False, True])
def test_a_sparse_optimizer_moves_the_rows_as_with_pytorch(compiles):
    start, tables = uniform(9, 8), []
    ours = torch.compile(kt.embedding_bag, backend="eager") if compiles else kt.embedding_bag
    for function in (ours, F.embedding_bag):
        table = torch.nn.Parameter(start.clone())
        optimizer = torch.optim.SparseAdam([table], lr=0.1)
        for step in range(3):
            optimizer.zero_grad()
            indices = INDICES[step : step + 4].view(2, 2).to(DEVICE)
            function(indices, table, sparse=True, max_norm=1.0).square().sum().backward()
            optimizer.step()
        tables.append(table.detach())
    assert_close(*tables)
    assert tables[0][8].equal(start[8]) and not tables[0][4].equal(start[4])


def test_no_index_gives_an_empty_gradient():
    table = uniform(9, 8).requires_grad_()
    nothing = torch.zeros(0, dtype=torch.int64, device=DEVICE)
    kt.embedding_bag(nothing, table, OFFSETS[:1].to(DEVICE), sparse=True).sum().backward()
    assert table.grad._nnz() == 0


def test_a_refused_call_rescales_no_row():
    table = uniform(9, 8, scale=10)
    before = table.clone()
    for options in ({"mode": "max", "sparse": True}, {"mode": "median"}):
        with pytest.raises(ValueError, match="mode"):
            kt.embedding_bag(INDICES.to(DEVICE), table, OFFSETS.to(DEVICE), max_norm=1.0, **options)
    assert table.equal(before)


# Importing PyTorch's own tests freezes its settings, so another process draws the samples.
SAVE_SAMPLES = """
import sys, torch
from torch.testing._internal.common_methods_invocations import sample_inputs_embedding_bag as draw
samples = draw(None, sys.argv[1], torch.float64, False)
torch.save([(each.input, each.args, each.kwargs) for each in samples], sys.argv[2])
"""


def test_pytorchs_own_samples(tmp_path):
    pytest.importorskip("expecttest")
    subprocess.run([sys.executable, "-c", SAVE_SAMPLES, DEVICE, tmp_path / "samples.pt"], check=True)
    cases = torch.load(tmp_path / "samples.pt")
    assert len(cases) > 40
    for weight, args, options in cases:
        results = []
        for function in (kt.embedding_bag, F.embedding_bag):
            table = weight.detach().clone().requires_grad_()
            output = function(*args, table, **options)
            results.append([output.detach(), table.detach()])
            # On the CPU, PyTorch divides some rows by the count of another. It has no such sparse gradient.
            if not options.get("scale_grad_by_freq") or (ON_GPU and not options.get("sparse")):
                output.backward(
                    torch.arange(output.numel(), dtype=output.dtype, device=DEVICE).view_as(output).cos()
                )
                results[-1].append(table.grad.to_dense())
        for ours, theirs in zip(*results, strict=True):
            assert_close(ours, theirs)
