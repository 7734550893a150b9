import pytest
import torch
from torch.nn import functional

from pipeline.layers import Conv
from pipeline.networks.cells.genotype import CELL_SPACES
from pipeline.networks.kernels import convolve
from pipeline.networks.modules import shuffle_channels

CONVOLUTIONS = {
    layer
    for space in CELL_SPACES.values()
    for operation in space.operations.values()
    for stride in (1, 2)
    for layer in operation(4, 4, stride)
    if isinstance(layer, Conv)
}


@pytest.mark.parametrize("layer", sorted(CONVOLUTIONS, key=repr), ids=repr)
def test_quick_kernels_give_the_plain_values_and_gradients(layer):
    torch.manual_seed(0)
    for size in (1, 2, 7, 8):
        images = torch.randn(3, layer.inputs, size, size).to(memory_format=torch.channels_last)
        weight = torch.randn(layer.outputs, layer.inputs // layer.groups, *[layer.kernel] * 2)
        inputs = images.requires_grad_(), weight.requires_grad_()
        geometry = layer.stride, layer.padding, layer.dilation, layer.groups
        plain = functional.conv2d(images.contiguous(), weight, None, *geometry)
        quick, upstream = convolve(*inputs, layer), torch.randn_like(plain)
        torch.testing.assert_close(
            (quick, *torch.autograd.grad(quick, inputs, upstream)),
            (plain, *torch.autograd.grad(plain, inputs, upstream)),
            atol=1e-4,
            rtol=1e-4,
        )


@pytest.mark.parametrize(("side", "is_product"), [(4, True), (64, False)])
def test_only_a_small_pointwise_convolution_is_a_matrix_product(side, is_product):
    torch.manual_seed(0)
    half = torch.randn(4, 64, side, side).to(memory_format=torch.channels_last)[:, 32:]
    weight, bias = torch.randn(48, 32, 1, 1, requires_grad=True), torch.randn(48)
    quick = convolve(half, weight, Conv(32, 48), bias)
    torch.testing.assert_close(quick, functional.conv2d(half, weight, bias), atol=1e-4, rtol=1e-4)
    assert quick.is_contiguous(memory_format=torch.channels_last)
    assert ("Convolution" not in quick.grad_fn.name()) == is_product


@pytest.mark.parametrize("training", [True, False])
def test_the_shuffle_is_pytorchs(training):
    images = torch.randn(2, 12, 3, 3)
    shuffled = shuffle_channels(images.chunk(4, dim=1), training)
    assert torch.equal(shuffled, functional.channel_shuffle(images, 4))
