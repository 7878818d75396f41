"""`EmbeddingTables`, and embedding bags in the `torch.compile` back end."""

import copy
import random

import pytest
from model_support import assert_alike, compiled, fresh_dynamo, launches, pytorch_ops  # noqa: F401
from torch_support import (
    DEVICE,
    F,
    as_view,
    assert_close,
    exact,
    kstamp,
    kt,
    needs_gpu,
    nn,
    plan_count,
    replayed,
    torch,
    uniform,
)

SHAPES = [(50, 16), (3, 8), (300, 24)]


def make_tables(shapes=SHAPES, dtype=torch.float32, mode="sum", **options):
    torch.manual_seed(0)
    bags = (nn.EmbeddingBag(*shape, mode=mode, **options) for shape in shapes)
    return kt.EmbeddingTables(bags).to(DEVICE, dtype)


def draw_bags(tables, bags=5, weighted=False, most=20):
    """Every second table has bags of one length."""
    indices, offsets = [], []
    for place, table in enumerate(tables):
        shape = (bags, 1 + place % 3) if place % 2 else (int(torch.randint(1, most, ())),)
        indices.append(torch.randint(table.num_embeddings, shape, device=DEVICE))
        starts = torch.randint(shape[0] + 1, (bags + table.include_last_offset,)).sort().values
        starts[:1] = 0
        if table.include_last_offset:
            starts[-1] = shape[0]
        offsets.append(None if place % 2 else starts.to(DEVICE))
    weights = [uniform(*each.shape, dtype=tables[0].weight.dtype).requires_grad_() for each in indices]
    return indices, offsets, weights if weighted else [None] * len(indices)


def one_by_one(tables, *arguments):
    return torch.cat([table(*own) for table, *own in zip(tables, *arguments, strict=True)], 1)


def assert_as_pytorch(tables, indices, offsets, weights, call=None):
    """The output and every gradient, against the same modules in f64 on the CPU."""
    theirs = copy.deepcopy(tables).to("cpu", torch.float64)
    their_weights = [w if w is None else exact(w.detach()).requires_grad_(w.requires_grad) for w in weights]
    output = (call or tables)(indices, offsets, weights)
    wanted = one_by_one(theirs, map(exact, indices), map(exact, offsets), their_weights)
    assert output.is_contiguous()
    assert_close(output, wanted)

    gradient = uniform(*output.shape, dtype=output.dtype)
    output.backward(gradient)
    wanted.backward(exact(gradient))
    for ours, other in zip(
        [*tables.parameters(), *weights], [*theirs.parameters(), *their_weights], strict=True
    ):
        if other is None or other.grad is None:
            assert ours is None or ours.grad is None
            continue
        assert ours.grad.is_sparse == other.grad.is_sparse
        assert_close(ours.grad.to_dense(), other.grad.to_dense())
        if ours.grad.is_sparse:
            assert ours.grad._indices().tolist() == other.grad.coalesce().indices().tolist()
    tables.zero_grad()


@pytest.fixture
def ops(monkeypatch):
    """The op of each plan of many tensors that runs."""
    names, launch = [], kstamp._core.launch_list

    def spy(torch_types, plan, tensors):
        names.append(plan.sku.split()[1].removeprefix("embedding_"))
        launch(torch_types, plan, tensors)

    monkeypatch.setattr(kstamp._core, "launch_list", spy)
    return names


@pytest.mark.parametrize(
    ("options", "weighted"),
    [
        ({"dtype": torch.float16}, True),
        ({"mode": "mean", "padding_idx": -1, "include_last_offset": True}, False),
        ({"mode": "mean", "sparse": True, "padding_idx": 1}, False),
        ({"dtype": torch.float64, "sparse": True}, True),
    ],
)
def test_one_plan_serves_all_tables_and_one_their_gradients(options, weighted, ops):
    tables = make_tables(**options)
    assert_as_pytorch(tables, *draw_bags(tables, weighted=weighted))
    assert ops == ["tables", "tables_backward"]


def test_more_tables_than_a_plan_takes(ops):
    tables = make_tables([(4 + place, 8 + place % 2 * 8) for place in range(35)])
    assert_as_pytorch(tables, *draw_bags(tables))
    assert ops == ["tables"] * 2 + ["tables_backward"] * 2


def test_each_table_has_its_own_options():
    tables = make_tables([(20, 8)] * 8)
    tables[0].weight.requires_grad_(False)
    tables[2].sparse = True
    tables[4].mode, tables[5].mode = "mean", "max"
    tables[6].max_norm = 1.0
    assert_as_pytorch(tables, *draw_bags(tables))


def test_frozen_tables_give_the_gradients_of_their_weights():
    tables = make_tables().requires_grad_(False)
    indices, offsets, weights = draw_bags(tables, weighted=True)
    weights[1].requires_grad_(False)
    assert_as_pytorch(tables, indices, offsets, weights)


def test_a_maximum_infers_in_one_launch(ops):
    tables = make_tables(mode="max")
    arguments = draw_bags(tables)
    with torch.no_grad():
        assert tables(*arguments).equal(one_by_one(tables, *arguments))
    assert ops == ["tables"]


def test_arguments_may_be_views_or_stacked():
    tables, draw = make_tables(), random.Random(0)
    for _ in range(4):
        indices, offsets, weights = draw_bags(tables)
        views = (
            [each if each is None else as_view(each, draw) for each in given] for given in (indices, offsets)
        )
        assert_as_pytorch(tables, *views, weights)
    features = torch.randint(3, (6, 3, 2), dtype=torch.int32, device=DEVICE).transpose(0, 1)
    assert_close(tables(features), one_by_one(tables, features))


def test_no_bags_and_no_indices():
    for sparse in (False, True):
        tables = make_tables(sparse=sparse)
        for bags in (0, 2):
            nothing = torch.zeros(0, dtype=torch.int64, device=DEVICE)
            output = tables([nothing] * 3, [nothing.new_zeros(bags)] * 3)
            output.sum().backward()
            assert output.shape == (bags, 48) and not output.any()
            assert not any(table.weight.grad.to_dense().any() for table in tables)


def test_ragged_bags_share_a_few_plans():
    tables = make_tables([(9, 8)] * 16)
    counts = []
    with torch.no_grad():
        for _ in range(60):
            arguments = draw_bags(tables, most=32)
            assert_close(tables(*arguments), one_by_one(tables, *arguments))
            counts.append(plan_count())
    assert counts[20] == counts[-1]


def test_it_is_a_list_of_pytorchs_modules():
    tables = make_tables()
    plain = nn.ModuleList(nn.EmbeddingBag(*shape) for shape in SHAPES)
    plain.load_state_dict(tables.state_dict())
    assert [name for name, _ in tables.named_parameters()] == ["0.weight", "1.weight", "2.weight"]
    indices = torch.zeros(3, 4, 2, dtype=torch.int64, device=DEVICE)
    assert tables[1:](indices[1:]).equal(tables(indices)[:, 16:])
    assert tables.to("meta")(indices.to("meta")).shape == (4, 48)


def test_wrong_calls_name_their_cause():
    tables = make_tables()
    indices, offsets, _ = draw_bags(tables)
    with pytest.raises(ValueError, match="indices has 2 entries, but there are 3 tables"):
        tables(indices[:2], offsets)
    with pytest.raises(ValueError, match="needs 1-D offsets"):
        tables(indices)
    with pytest.raises(ValueError, match="5 bags, but another 4"):
        tables([indices[0], indices[1][:4], indices[2]], offsets)
    with pytest.raises(TypeError, match="must be a Tensor"):
        tables([indices[0], [1, 2], indices[2]], offsets)
    with pytest.raises(TypeError, match="module 0 must be an EmbeddingBag"):
        kt.EmbeddingTables([nn.Linear(1, 1)])(indices[:1])
    with pytest.raises(RuntimeError, match="differentiate twice"):
        loss = tables(indices, offsets).square().sum()
        torch.autograd.grad(loss, tables[0].weight, create_graph=True)[0].sum().backward()


@pytest.mark.parametrize(("sparse", "dynamic"), [(False, False), (False, True), (True, False)])
def test_it_trains_under_torch_compile(sparse, dynamic):
    tables = make_tables(sparse=sparse)
    call = torch.compile(tables, backend="aot_eager", fullgraph=not sparse, dynamic=dynamic)
    for bags in (5, 7):
        assert_as_pytorch(tables, *draw_bags(tables, bags, weighted=True), call)


@needs_gpu
def test_a_cuda_graph_holds_it_and_its_gradient():
    tables = make_tables()
    indices, offsets, weights = draw_bags(tables)

    def step(call):
        output = call(indices, offsets, weights)
        return output.detach(), *torch.autograd.grad(output.square().sum(), list(tables.parameters()))

    results, replay = replayed(lambda: step(tables))
    indices[0].random_(50)
    replay()
    for ours, theirs in zip(results, step(lambda *given: one_by_one(tables, *given)), strict=True):
        assert_close(ours, theirs)


class Recommender(nn.Module):
    def __init__(self, gather, tables):
        super().__init__()
        self.gather, self.tables = gather, tables
        self.head = nn.Linear(sum(table.embedding_dim for table in tables), 4, device=DEVICE)

    def forward(self, *arguments):
        return self.head(self.gather(self.tables, *arguments).flatten(1))


def with_drop_in(tables, indices, offsets, weights):
    own = zip(tables, indices, offsets, weights, strict=True)
    return torch.cat(
        [kt.embedding_bag(i, t.weight, o, mode="sum", per_sample_weights=w) for t, i, o, w in own], 1
    )


def launched(model, *arguments):
    """Each launch's op, with its number of tables."""
    with launches() as rows:
        assert_alike(compiled(model), model, *arguments)
    return [(row["op"], row.get("tables")) for row in rows]


@pytest.mark.parametrize("gather", [one_by_one, with_drop_in, lambda tables, *given: tables(*given)])
def test_sibling_bags_and_their_cat_are_one_launch(gather):
    tables = make_tables(padding_idx=None if gather is with_drop_in else 2)
    arguments = draw_bags(tables, weighted=True)
    assert launched(Recommender(gather, tables), *arguments) == [("embedding_tables", 3), ("linear", None)]


def test_the_back_end_leaves_tables_that_train_their_gradients(ops):
    tables = make_tables()
    assert_as_pytorch(tables, *draw_bags(tables), compiled(tables))
    assert ops == ["tables", "tables_backward"]


def test_optimize_takes_tables_that_train_sparsely():
    model = Recommender(lambda tables, *given: tables(*given), make_tables(sparse=True)).eval()
    with launches() as rows:
        assert_alike(kt.optimize(model), model, *draw_bags(model.tables))
    assert [row["op"] for row in rows] == ["embedding_tables", "linear"]


def test_a_stack_of_bags_reads_its_indices_in_place():
    def gather(tables, features):
        return torch.stack([table(features[:, place]) for place, table in enumerate(tables)], 1)

    model = Recommender(gather, make_tables([(9, 8)] * 4, mode="mean"))
    features = torch.randint(9, (6, 4, 3), device=DEVICE)
    assert launched(model, features) == [("embedding_tables", 4), ("linear", None)]
    fast = compiled(model)
    with torch.no_grad():
        fast(features)
        with pytorch_ops() as names:
            fast(features)
    assert not {"select", "embedding_bag", "stack"} & set(names)


def test_only_bags_of_one_kind_share_a_launch():
    tables = make_tables([(9, 8)] * 4, include_last_offset=True)
    tables[2].mode = tables[3].mode = "max"
    rows = launched(Recommender(one_by_one, tables), *draw_bags(tables))
    assert rows == [("embedding_tables", 2)] * 2 + [("linear", None)]


def test_a_bag_that_rescales_its_table_stays_with_pytorch():
    tables = make_tables()
    tables[0].max_norm = 0.5
    model, arguments = Recommender(one_by_one, tables), draw_bags(tables)
    other = copy.deepcopy(model)
    with torch.no_grad():
        assert_close(compiled(model)(*arguments), other(*arguments))
    assert_close(model.tables[0].weight, other.tables[0].weight)


def test_ragged_bags_make_no_plan_of_a_part_for_each_call():
    model = Recommender(lambda tables, *given: tables(*given), make_tables())
    fast = compiled(model)
    for call in range(8):
        indices, offsets, weights = draw_bags(model.tables, most=3)
        indices[0] = torch.randint(50, (10 + call,), device=DEVICE)
        indices[2] = torch.randint(50, (30 + call,), device=DEVICE)
        with launches() as rows:
            assert_alike(fast, model, indices, offsets, weights)
        assert call < 2 or not rows


def test_a_plan_takes_its_tables_by_name(runtime):
    row = {"op": "embedding_tables", "dtype": "f32", "num_embeddings": [5, 7], "embedding_dim": [4, 8]}
    plan = runtime.plan(row | {"num_bags": 8, "bag_length": 2})
    tables, indices = [uniform(5, 4), uniform(7, 8)], torch.randint(5, (3, 2), device=DEVICE)
    output = uniform(3, 12)
    plan.run(table0=tables[0], indices0=indices, table1=tables[1], indices1=indices, output=output)
    assert_close(output, torch.cat([F.embedding_bag(indices, table, mode="sum") for table in tables], 1))
