import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pipeline.data.dataset import Shape
from pipeline.networks.cells.darts import DARTS
from pipeline.networks.cells.edge import EDGE
from pipeline.networks.cells.skeleton import Plan
from pipeline.search.cells import tuned
from pipeline.search.cells.architecture import Architecture
from pipeline.search.cells.mixed import MixedNetwork


@pytest.mark.parametrize("only_beta", [False, True])
@pytest.mark.parametrize(
    ("space", "partial_channels"), [(DARTS, False), (DARTS, True), (EDGE, False)]
)
def test_the_tuned_pass_and_its_gradients_equal_the_plain_ones(space, partial_channels, only_beta):
    torch.manual_seed(0)
    supernet = MixedNetwork(space, Plan(3, 8), Shape(5, 7, 7, 3), partial_channels).double()
    architecture = Architecture(space, partial_channels, "cpu")
    for parameter in architecture.parameters:
        parameter.data = torch.randn_like(parameter, dtype=torch.float64)
    images = torch.randn(3, 3, 7, 7, dtype=torch.float64)

    def outcome(logits, parameters):
        return logits, *torch.autograd.grad(logits.sin().sum(), parameters, materialize_grads=True)

    every = [*architecture.parameters, *supernet.parameters()]
    plain = outcome(supernet(images, architecture.mixes(only_beta)), every)
    for frozen, parameters in ((False, every), (True, architecture.parameters)):
        quick = outcome(
            tuned.forward(supernet, images, architecture.mixes(only_beta), frozen), parameters
        )
        torch.testing.assert_close(quick, plain[: len(quick)], atol=1e-9, rtol=1e-7)


def test_the_alpha_step_computes_no_gradient_of_a_filter():
    wanted = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            if function is torch.ops.aten.convolution_backward.default:
                # The matrix that mixes the pools is made of α, so it alone has no negative entry.
                is_filter = bool((arguments[2] < 0).any())
                wanted.append(is_filter and arguments[-1][1])
            return function(*arguments, **(keywords or {}))

    supernet = MixedNetwork(DARTS, Plan(3, 8), Shape(5, 8, 8, 3), False)
    architecture = Architecture(DARTS, False, "cpu")
    logits = tuned.forward(supernet, torch.randn(2, 3, 8, 8), architecture.mixes(), frozen=True)
    with Watch():
        logits.sum().backward()
    assert wanted
    assert not any(wanted)
    assert all(weight.grad is None for weight in supernet.registered.parameters())
