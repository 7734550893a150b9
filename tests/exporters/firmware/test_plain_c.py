"""Firmware in plain C, for random networks of every family, built by real compilers."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.arena import random_networks
from benchmarks.firmware.compiled import SANITISERS, STRICT, logits_on_the_host, on_a_cortex
from exporters.firmware import firmware_files
from exporters.writers.c99.program import Program
from exporters.writers.litert_reading import about_file, peak_tensor_bytes
from pipeline.config.kinds import SOURCES
from pipeline.data.dataset import Shape, noise_dataset
from pipeline.data.objects import Spread
from pipeline.networks.pretrained.source import Source
from pipeline.networks.pretrained.subnet import Subnet
from pipeline.planning.measuring import card_of, untrained_model, write_source
from pipeline.planning.setup import Setup
from pipeline.runs.resolving import first_spec
from pipeline.targets.target import Export
from profiling.runtimes.litert_runner import LiteRtRunner
from profiling.runtimes.runner import model_input

pytestmark = pytest.mark.slow

SPREAD = Spread(0.1, 0.1)
COUNT = 12
BOARDS = "cortex-m4", "cortex-m7", "cortex-m55"


@pytest.fixture(scope="module")
def networks():
    return list(random_networks(COUNT, 3, SOURCES))


def firmware_of(network, shape, board, folder):
    """Return the target, the LiteRT file, and what a run would record of that file."""
    options = {"preset": "quick", "runtime": "c", "board": board, "max_ram": 10**8}
    target, dataset = Setup.of(first_spec(options)).target, noise_dataset(shape, 8)
    model, path = untrained_model(network, dataset), folder / "model.int8.tflite"
    export = Export(write_source(model, dataset, folder), dataset, False, True)
    target.files["tflite"].write(export, path)
    card = card_of(dataset)
    promised = {"ram_bytes": target.ram_bytes(path), "file_bytes": target.file_bytes(path, card)}
    (micro := folder / "micro").mkdir()
    runtime, _ = target.firmware(path, promised)
    for name, text in firmware_files(path.read_bytes(), card, runtime).items():
        (micro / name).write_text(text)
    return target, path, promised


@pytest.fixture(scope="module", params=range(COUNT))
def built(request, networks, tmp_path_factory):
    (network, shape), number = networks[request.param], request.param
    if number >= COUNT // 2 and number % 6 in (2, 4):  # A ResNet and a subnet locate objects.
        shape = replace(shape, task="locate", spread=SPREAD)
    board, folder = BOARDS[number % len(BOARDS)], tmp_path_factory.mktemp("firmware")
    return network, shape, board, folder, *firmware_of(network, shape, board, folder)


def test_the_logits_are_those_of_the_reference_kernels(built, program):
    program("gcc")
    _, shape, _, folder, _, path, _ = built
    generator = np.random.default_rng(0)
    images = generator.integers(0, 256, (4, *shape.size, shape.channels), np.uint8)
    images[1] //= 8
    images[2, : shape.size.height // 2] = 255
    _, scale, zero = about_file(path.read_bytes())
    logits = LiteRtRunner(path, reference=True).run(model_input(images))
    expected = np.rint(np.moveaxis(logits, 1, -1) / scale + zero).reshape(len(images), -1)
    assert len(np.unique(expected)) > 2
    flags = *STRICT, *SANITISERS
    found = logits_on_the_host(folder / "micro", images, expected.shape[1], folder, flags)
    assert np.array_equal(found, expected)


def test_the_promised_ram_and_flash_cover_the_real_ones(built, program):
    program("arm-none-eabi-gcc")
    program("qemu-system-arm")
    network, shape, board, folder, target, _, promised = built
    level = "-O2", "-Os"
    real = on_a_cortex(folder / "micro", board, folder, [level[shape.classes % 2]])
    assert real.passes_self_test
    assert promised["ram_bytes"] - 1280 <= real.ram_bytes <= promised["ram_bytes"]
    # This build has no maker's kernels, so it must fit without the room that is left for them.
    assert real.flash_bytes <= promised["file_bytes"] - target.board.kernels.code_bytes
    predicted = target.predict(network.blocks(shape))
    assert predicted.file_bytes == pytest.approx(promised["file_bytes"], rel=0.1)
    # The estimate keeps each block's input whole, which overstates a chain of plain cells most.
    most = 1.5 if isinstance(network, Subnet) else 3.5
    assert 0.85 <= predicted.ram_bytes / promised["ram_bytes"] <= most


def test_a_large_first_tensor_never_exists_whole(networks, tmp_path):
    network, shape = next(pair for pair in networks if isinstance(pair[0], Subnet))
    shape = replace(shape, height=144, width=192, channels=3)
    whole = Subnet(network.backbone, network.backbone.whole[:6])
    target, path, promised = firmware_of(whole, shape, "cortex-m7", tmp_path)
    first = Program.of(path.read_bytes(), target.board.scratch_for_a_call).steps[1].operator
    assert promised["ram_bytes"] < min(first.writes, peak_tensor_bytes(path.read_bytes()) / 3)


@pytest.mark.parametrize(("stem", "error"), [(32, 0.01), (16, 0.01), (8, 0.04)])
def test_the_estimate_of_ram_counts_the_rows_that_earlier_blocks_hold(stem, error, tmp_path):
    backbone = Source("mobilenetv2_100.ra_in1k", None).backbone.repadded
    network, shape = Subnet(backbone, (stem, 16, 80, 24, 48)), Shape(5, 108, 160, 3)
    target, _, promised = firmware_of(network, shape, "cortex-m7", tmp_path)
    predicted = target.predict(network.blocks(shape))
    assert predicted.ram_bytes == pytest.approx(promised["ram_bytes"], rel=error)
