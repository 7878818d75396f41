"""An optimized random model gives the plain one's results, and changes the same inputs and weights."""

import os

import pytest
from model_support import fresh_dynamo  # noqa: F401
from random_programs import random_program
from torch_support import (
    assert_close,
    channels_last,
    exact_f32,  # noqa: F401
    kt,
    torch,
    uniform,
)


@pytest.mark.parametrize("seed", range(int(os.environ.get("KSTAMP_TEST_PROGRAMS", "4"))))
def test_a_random_program(seed, monkeypatch):
    monkeypatch.setattr(kt._sizes, "MOST_FIXED_SIZES", 1)
    torch.manual_seed(seed)
    inputs = [uniform(2, 4, 6, 5), uniform(3, 4, 7, 9), uniform(2, 4, 10, 6)][: 3 if seed % 3 == 2 else 1]
    inputs = [channels_last(x) if seed % 2 else x for x in inputs]
    model, source = random_program(seed, inputs)
    print(source)
    optimized = kt.optimize(model)
    for x in inputs:
        got, wanted = (
            [*each(own), own, *each.state_dict().values()]
            for each, own in ((optimized, x.clone()), (model, x))
        )
        for ours, theirs in zip(got, wanted, strict=True):
            assert_close(ours, theirs, 1e-4)
