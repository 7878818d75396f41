"""Where an optimized model is unlike a deep copy: its hooks still report to objects outside the model."""

import threading

import pytest
from model_support import fresh_dynamo  # noqa: F401
from test_optimize_as_a_copy import Tap, block, net, three_calls
from torch_support import kt, nn


def test_a_hook_that_holds_the_model_still_reports_to_its_other_holdings():
    model = net(lambda self, x: self.body(x))
    model.body[0].register_forward_hook(tap := Tap(model, threading.Lock()))
    optimized = kt.optimize(model)
    three_calls(optimized)
    assert len(tap.seen) == 3
    assert optimized.feature is tap.seen[-1]


@pytest.mark.parametrize("base", [object, nn.Module])
def test_a_feature_extractor_that_holds_the_model_gets_the_copys_features(base):
    class Extractor(base):
        def keep(self, module, inputs, output):
            self.features = output

    extractor = Extractor()
    extractor.model = block()
    extractor.model[2].register_forward_hook(extractor.keep)
    outputs = three_calls(kt.optimize(extractor.model))
    assert extractor.features is outputs[-1]
