"""`embedding_bag`, `roi_pool` and `roi_align` beside PyTorch's and torchvision's."""

import functools
import inspect
import random
import subprocess
import sys
from pathlib import Path

import pytest
from torch_support import (
    DEVICE,
    FLOATS,
    ON_GPU,
    TOLERANCES,
    F,
    as_view,
    assert_close,
    compile_together,
    exact,
    kt,
    plan_count,
    torch,
    uniform,
)

vision = pytest.importorskip("torchvision").ops
SEEDS = range(24 if ON_GPU else 8)


@functools.cache
def bag_case(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    dtype, index = FLOATS[seed % 4], draw.choice([torch.int32, torch.int64])
    table = as_view(uniform(20, draw.choice([3, 16, 40]), dtype=dtype), draw)
    options = {"mode": ("sum", "mean", "max")[seed % 3], "padding_idx": draw.choice([None, 0, -3])}
    options["include_last_offset"] = draw.random() < 0.5
    shape = (draw.randint(1, 9), draw.randint(1, 6)) if draw.random() < 0.3 else (draw.randint(1, 60),)
    indices = as_view(torch.randint(20, shape).to(DEVICE, index), draw)
    if len(shape) == 1:
        starts = sorted([0] + [draw.randint(0, shape[0]) for _ in range(draw.randrange(12))])
        starts += shape * options["include_last_offset"]
        options["offsets"] = as_view(torch.tensor(starts).to(DEVICE, draw.choice([index, torch.int64])), draw)
    if options["mode"] == "sum" and draw.random() < 0.6:
        options["per_sample_weights"] = as_view(uniform(*shape, dtype=dtype), draw)
    wanted = F.embedding_bag(exact(indices), exact(table), **{name: exact(v) for name, v in options.items()})
    return functools.partial(kt.embedding_bag, indices, table, **options), wanted, TOLERANCES[dtype]


def random_boxes(count, dtype):
    corner = torch.rand(count, 2) * 50 - 5
    return torch.cat([corner, corner + torch.rand(count, 2) * 40], dim=1).to(DEVICE, dtype)


@functools.cache
def roi_case(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    name, dtype = ("roi_pool", "roi_align")[seed % 2], FLOATS[seed // 2 % 4]
    x = as_view(uniform(3, draw.choice([5, 32]), 13, 17, dtype=dtype), draw, draw.random() < 0.5)
    wide = torch.promote_types(dtype, torch.float32)
    per_image = [random_boxes(draw.randint(image, 6), dtype) for image in range(3)]
    rois = torch.cat([F.pad(corners, (1, 0), value=image) for image, corners in enumerate(per_image)])
    options = [draw.choice([2, (3, 5)]), draw.choice([0.25, 0.25, 0.5, 1, 0.0])]
    options += [draw.choice([-1, 2]), draw.random() < 0.5] if name == "roi_align" else []
    wanted = getattr(vision, name)(x.to(wide), rois.to(wide), *options)
    boxes = draw.choice([per_image, as_view(rois, draw), as_view(rois.to(wide), draw)])
    return functools.partial(getattr(kt, name), x, boxes, *options), wanted, 0 if name == "roi_pool" else None


@pytest.fixture(scope="module")
def compiled():
    compile_together([case(seed)[0] for case in (bag_case, roi_case) for seed in SEEDS])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("case", [bag_case, roi_case])
def test_random_arguments(case, seed, compiled):
    ours, wanted, tolerance = case(seed)
    first = ours()
    assert first.is_contiguous() and first.dtype == ours.args[case is bag_case].dtype
    assert_close(first, wanted, tolerance)
    assert torch.equal(ours(), first)


@pytest.mark.parametrize(
    ("home", "name"), [(F, "embedding_bag"), (vision, "roi_pool"), (vision, "roi_align")]
)
def test_the_arguments_are_the_same(home, name):
    def arguments(function):
        return [(p.name, p.default, p.kind) for p in inspect.signature(function).parameters.values()]

    assert arguments(getattr(kt, name)) == arguments(getattr(home, name))


def test_changing_counts_need_few_plans():
    table, indices = uniform(50, 8), torch.randint(50, (128,)).to(DEVICE)
    x, rois = uniform(1, 8, 9, 9), F.pad(random_boxes(64, torch.float32), (1, 0))
    before = plan_count()
    for count in range(33, 64):
        offsets = torch.arange(count).to(DEVICE)
        wanted = F.embedding_bag(indices[: 2 * count], table, offsets)
        assert_close(kt.embedding_bag(indices[: 2 * count], table, offsets), wanted)
        assert_close(kt.roi_pool(x, rois[:count], 2, 0.25), vision.roi_pool(x, rois[:count], 2, 0.25), 0)
    assert plan_count() - before == 2


def test_nothing_to_gather():
    table, none = uniform(5, 8), torch.zeros(0, dtype=torch.int64).to(DEVICE)
    assert kt.embedding_bag(none, table, none).shape == (0, 8)
    assert kt.embedding_bag(none, table, none.new_zeros(2)).tolist() == [[0] * 8] * 2
    assert kt.embedding_bag(none, table, none.new_zeros(1), include_last_offset=True).shape == (0, 8)
    assert kt.roi_align(uniform(1, 8, 9, 9), uniform(0, 5), 2).shape == (0, 8, 2, 2)


def test_nested_bags():
    table = uniform(5, 8)
    values, offsets = torch.tensor([0, 4, 2, 1]).to(DEVICE), torch.tensor([0, 3, 4]).to(DEVICE)
    bags = torch.nested.nested_tensor_from_jagged(values, offsets)
    assert_close(kt.embedding_bag(bags, table), torch.stack([table[[0, 4, 2]].mean(0), table[1]]))


BAD_BAGS = {
    "no offsets": lambda bag, i, t, o: bag(i, t),
    "rows and offsets": lambda bag, i, t, o: bag(i.view(2, 2), t, o),
    "three axes": lambda bag, i, t, o: bag(i.view(1, 2, 2), t),
    "table": lambda bag, i, t, o: bag(i, t[0], o),
    "mode": lambda bag, i, t, o: bag(i, t, o, mode="min"),
    "weighted mean": lambda bag, i, t, o: bag(i, t, o, per_sample_weights=t[0]),
    "weights' shape": lambda bag, i, t, o: bag(i, t, o, mode="sum", per_sample_weights=t[0, :3]),
    "weights' type": lambda bag, i, t, o: bag(i, t, o, mode="sum", per_sample_weights=t[0].double()),
    "float indices": lambda bag, i, t, o: bag(i.float(), t, o),
    "padding_idx": lambda bag, i, t, o: bag(i, t, o, padding_idx=5),
}


@pytest.mark.parametrize("name", BAD_BAGS)
def test_a_bags_errors_are_pytorchs(name):
    arguments = (torch.arange(4).to(DEVICE), uniform(5, 4), torch.arange(2).to(DEVICE))
    with pytest.raises((RuntimeError, ValueError)) as theirs:
        BAD_BAGS[name](F.embedding_bag, *arguments)
    with pytest.raises(theirs.type, match="embedding_bag: "):
        BAD_BAGS[name](kt.embedding_bag, *arguments)


@pytest.mark.parametrize("name", ["roi_pool", "roi_align"])
def test_a_rois_errors_are_torchvisions(name):
    x, rois = uniform(1, 2, 9, 9), uniform(3, 5).abs()
    for boxes in (rois[:, :4], [rois], None, rois.double()):
        with pytest.raises((RuntimeError, AssertionError)) as theirs:
            getattr(vision, name)(x, boxes, 2)
        with pytest.raises(theirs.type, match=f"{name}: boxes"):
            getattr(kt, name)(x, boxes, 2)


@pytest.mark.parametrize(("index", "mode"), [(5, "sum"), (-1, "max"), (2**40, "mean")])
def test_an_index_out_of_range_is_reported(index, mode):
    call = f"kt.embedding_bag(torch.tensor([[0, {index}]]).to(DEVICE), uniform(5, 4), mode={mode!r}).cpu()"
    if not ON_GPU:
        with pytest.raises(RuntimeError, match="out of range"):
            eval(call)
        return
    # As in PyTorch, the assertion ends the process's context.
    script = f"from torch_support import *\n{call}"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, capture_output=True, text=True
    )
    assert done.returncode == 1 and "device-side assert" in done.stderr and "out of range" in done.stderr
