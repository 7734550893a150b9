"""Subnets of pretrained networks, against timm's own models and against built ones."""

import json
import math
from dataclasses import replace
from itertools import product

import numpy as np
import onnx
import pytest
import timm
import torch
from torch.utils.flop_counter import FlopCounterMode

from pipeline.data.batches import to_unit_range
from pipeline.data.dataset import Dataset, Shape, Split, noise_dataset
from pipeline.networks.model import Model, count_params
from pipeline.networks.pretrained.backbone import Backbone
from pipeline.networks.pretrained.subnet import Subnet
from pipeline.planning.measuring import write_source
from pipeline.search.subnets.choices import Choices
from pipeline.search.subnets.decoder import DecodedSubnets
from pipeline.search.subnets.input_size import input_size
from pipeline.targets.fitting import fit
from profiling.errors import InputError
from profiling.images import ImageSize
from tests.pipeline.search.backbones import LITE, setup_for

CPU = torch.device("cpu")
SOURCES = {
    "tf_efficientnet_lite0": {},
    "mobilenetv2_035": {},
    "mobilenetv3_small_050": {},
    "mobilenetv3_large_075": {},
    "mobilenetv4_conv_small_035": {},
    "resnet18": {"channels": (64, 32, 48, 64)},
    "resnet26d": {"channels": (16, 16, 32, 32)},
}


def photos(channels=3):
    """Smooth blotches, with an even side and an odd one."""
    coarse = np.random.default_rng(0).integers(0, 256, (48, 9, 12, channels), np.uint8)
    split = Split(coarse.repeat(4, 1).repeat(4, 2)[:, :, :45], np.arange(48) % 3)
    return Dataset(tuple("abc"), split, split, split, (0.5,) * channels, (0.3,) * channels)


@pytest.fixture(scope="module", params=SOURCES)
def source(request, timm_folder):
    return timm_folder(request.param, **SOURCES[request.param])


@pytest.fixture(scope="module")
def supernet(source):
    setup, dataset = setup_for(source), photos()
    return setup.space.supernet(setup.design(dataset.shape), dataset, CPU)


def pooled_with(supernet, columns, images):
    """The supernet's features at the last of `columns`, with α all on those."""
    alpha = supernet.architecture_weights[0].detach().zero_()
    for row, column in zip(supernet.choices.split(alpha)[0], columns, strict=False):
        row[column] = 1000
    with torch.no_grad():
        pooled, mask = supernet.pooled(supernet.normalise(images))[
            supernet.endings.index(len(columns) - 1)
        ]
    return pooled * mask


def random_columns(choices, generator):
    end = generator.choice(choices.endings[:8])
    columns = [generator.choice(np.flatnonzero(row)) for row in choices.allowed[:end]]
    return [*columns, generator.choice(np.flatnonzero(choices.allowed[end, 1:]) + 1)]


def assert_near(found, expected):
    assert expected.std(0).mean() > 1e-3
    assert (found - expected).norm() < 2e-3 * expected.norm()


@pytest.mark.slow
def test_with_every_width_whole_the_supernet_gives_the_sources_features(source, supernet):
    if "mobilenetv3" in source.name:
        pytest.skip("its hard-swishes are changed, which has a test of its own")
    model = timm.create_model(f"local-dir:{source}", pretrained=True).eval()
    images = to_unit_range(torch.from_numpy(photos().train.images[:4]))
    mean, std = (torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    with torch.no_grad():
        expected = model.forward_features((images - mean) / std).mean(dim=(2, 3))
    found = pooled_with(supernet, [-1] * len(supernet.choices.widths), images)
    # The last channels are in order of rank too.
    assert_near(found.sort().values, expected.sort().values)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_decoded_network_gives_its_masked_supernets_features_and_is_priced_exactly(
    source, supernet, seed, tmp_path
):
    columns, dataset = random_columns(supernet.choices, np.random.default_rng(seed)), photos()
    subnet, images = (
        supernet.choices.subnet(columns),
        to_unit_range(torch.tensor(dataset.val.images)),
    )
    model = Model.of(subnet, dataset).eval()
    supernet.ranking.inherit_weights(subnet, model.body)
    features = torch.nn.Sequential(model.normalise, *model.body.links.values())
    with torch.no_grad():
        found = features(images).mean(dim=(2, 3))
    expected = pooled_with(supernet, columns, images)
    assert_near(found, expected[:, : subnet.widths[-1]])
    assert not expected[:, subnet.widths[-1] :].any()

    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model(images[:1])
    cost = setup_for(source).design(dataset.shape).cost(subnet)
    assert (cost.params, cost.macs) == (count_params(model), counter.get_total_flops() // 2)
    torch.nn.init.normal_(model.body.classifier.linear.weight)
    nodes = {node.op_type for node in onnx.load(write_source(model, dataset, tmp_path)).graph.node}
    assert not nodes & {"Pad", "BatchNormalization", "Shape"}


@pytest.mark.slow
def test_a_refitted_cut_is_nearer_the_source_than_a_plain_one(timm_folder):
    setup, dataset = setup_for(timm_folder("mobilenetv2_035")), photos()
    ranking = setup.space.supernet(setup.design(dataset.shape), dataset, CPU).ranking
    images = setup.space.whole().statistics(3)
    images = Model(torch.nn.Identity(), *images)(to_unit_range(torch.tensor(dataset.val.images)))
    before = torch.nn.Sequential(*ranking.blocks[:2], ranking.blocks[2].main[:-2])
    projection = ranking.blocks[2].main[-2]
    inner, mask = before(images), torch.arange(projection.in_channels) < 16
    weight, constant = ranking.reconstructions[projection].refit(projection.weight, mask)
    refitted = torch.nn.functional.conv2d(inner, weight, constant) - projection(inner)
    plain = projection(inner * ~mask[:, None, None])
    assert not weight[:, 16:].any()
    assert refitted.norm() < 0.9 * (plain - plain.mean(dim=(0, 2, 3), keepdim=True)).norm()


def test_a_relu_stands_in_for_the_stems_hard_swish(timm_folder):
    folder = timm_folder("mobilenetv3_small_050")
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    blocks = setup_for(folder).space.source.blocks()
    images = torch.randn(4, 3, 96, 96, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        expected = model.blocks[0](model.bn1(model.conv_stem(images)))[..., 1:-1, 1:-1]
        found = blocks[1](blocks[0](images))[..., 1:-1, 1:-1]
    assert isinstance(blocks[0].main[-1], torch.nn.ReLU)
    assert (found - expected).norm() < 0.2 * (expected - expected.mean((0, 2, 3), True)).norm()


@pytest.mark.parametrize(
    ("limits", "are_whole"),
    [
        ({"max_params": "200k"}, True),
        ({"max_params": "20k"}, False),
        ({"max_params": "200k", "max_macs": "1G"}, False),
    ],
)
def test_fixed_blocks_are_not_narrowed_to_save_a_few_weights(limits, are_whole):
    setup = setup_for("mobilenetv2_100.ra_in1k", **limits)
    choices = setup.space.choices(spec := setup.design(LITE))
    scores = np.zeros(choices.size)
    choices.split(scores)[0][:3] = -np.arange(choices.widths.shape[1])
    network = fit(setup.space.decoded(scores, spec), spec)
    assert (network.widths[:3] == (32, 16, 96), spec.fits(network)) == (are_whole, True)


def test_grey_images_give_what_three_equal_channels_would(timm_folder):
    grey = photos(channels=1)
    images = to_unit_range(torch.tensor(grey.val.images))
    stems = []
    for dataset, pixels in ((grey, images), (photos(), images.expand(-1, 3, -1, -1))):
        setup = setup_for(timm_folder("mobilenetv2_035"))
        subnet = Choices(setup.space.backbone).subnet([-1, -1, -1])
        model = Model.of(subnet, dataset).eval()
        setup.space.inherit_weights(subnet, model.body, dataset)
        maps = model.body.links["0"](model.normalise(pixels))
        stems.append(maps[:, :, 1:-1, 1:-1].detach().sort(dim=1).values)
    assert_near(*stems)


@pytest.mark.slow
def test_a_backbone_survives_being_stored(source):
    backbone = setup_for(source).space.backbone
    read = Backbone.read(json.loads(json.dumps(backbone.to_json())))
    assert vars(read).items() <= vars(backbone).items()


@pytest.fixture(scope="module")
def lite():
    return Choices(setup_for("tf_efficientnet_lite0.in1k").space.backbone)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_any_scores_decode_to_nine_tenths_to_all_of_any_budget(lite, spec_for, seed):
    generator = np.random.default_rng(seed)
    ranges = {"max_params": (5e3, 3e6), "max_macs": (3e6, 9e7), "max_size": (2e4, 3e6)}
    names = generator.choice(list(ranges), 1 + seed % 3, replace=False)
    limits = {n: round(math.exp(generator.uniform(*np.log(ranges[n])))) for n in names}
    spec = spec_for(LITE, **limits)
    assert 0.9 <= spec.usage(fit(DecodedSubnets(lite, generator.normal(size=lite.size)), spec)) <= 1


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_the_decoder_is_as_good_as_brute_force(lite, spec_for, seed):
    backbone = lite.backbone
    short = Choices(replace(backbone, blocks=(*backbone.blocks[:4], backbone.blocks[4].expansion)))
    scores = np.random.default_rng(seed).normal(size=short.size)
    table, endings = short.split(scores)
    spec = spec_for(LITE, max_params=9000)

    def score(columns):
        *before, last = (np.where(short.allowed[i], table[i], -np.inf) for i in range(len(columns)))
        best = sum(row.max() for row in before) + last[1:].max()
        return sum(table[at] for at in enumerate(columns)) - best + endings[len(before)]

    options = [np.flatnonzero(row).tolist() for row in short.allowed]
    every = (c for end in short.endings for c in product(*options[: end + 1]) if c[-1])
    filling = {p: score(c) for c in every if 0.9 <= spec.usage(p := short.subnet(list(c))) <= 1}
    assert filling[fit(DecodedSubnets(short, scores), spec)] == pytest.approx(max(filling.values()))


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["20k", "50k"])
def test_alpha_starts_on_the_plain_cut(timm_folder, limit):
    setup, dataset = setup_for(timm_folder("mobilenetv2_035"), max_params=limit), photos()
    choices = setup.space.choices(spec := setup.design(dataset.shape))
    start = choices.strongest(setup.space.supernet(spec, dataset, CPU).read().scores())
    *whole, last = start.widths
    assert tuple(whole) == choices.backbone.whole[: len(whole)]
    assert spec.fits(start)
    assert not spec.fits(Subnet(choices.backbone, (*whole, last + 32)))


@pytest.mark.slow
def test_a_limit_on_ram_that_measuring_tightens_narrows_the_start_and_keeps_it_deep(timm_folder):
    given = {"runtime": "c", "board": "cortex-m7", "max_ram": "56KiB", "max_size": "158KiB"}
    setup = setup_for(timm_folder("mobilenetv2_100"), **given)
    dataset = noise_dataset(Shape(5, 108, 160, 3), 16)
    design, stride_at = setup.design(dataset.shape), setup.space.backbone.stride_at
    family = setup.space.decoded(setup.space.supernet(design, dataset, CPU).read().scores(), design)
    for share in (1, 0.95, 0.9, 0.85):
        tighter = design.limited_to(design.budget.changed({"ram_bytes": share * 56 * 1024}))
        assert tighter.fits(subnet := fit(family, tighter))
        assert stride_at(len(subnet.widths) - 1) == 16


@pytest.mark.slow
def test_changing_priority_brings_the_network_down_to_its_smallest(supernet):
    choices, generator = supernet.choices, np.random.default_rng(0)
    alpha = torch.rand(choices.size, generator=torch.Generator().manual_seed(0))
    sizes = [supernet.size(alpha.double().numpy()).params]
    while supernet.change_priority(alpha, generator):
        sizes.append(supernet.size(alpha.double().numpy()).params)
    assert sizes[-1] < sizes[0]
    assert len(choices.strongest(alpha.double().numpy()).widths) == choices.endings[0] + 1


@pytest.mark.parametrize(
    ("photo", "given", "expected"),
    [
        ((3000, 4000), {}, "128x96"),
        ((4000, 3000), {}, "96x128"),
        ((720, 1280), {}, "150x84"),
        ((500, 500), {}, "108x108"),
        ((28, 28), {}, "60x60"),
        ((3000, 4000), {"max_macs": "10M"}, "80x60"),
    ],
)
def test_the_input_keeps_the_photos_shape_and_shrinks_with_the_budget(
    lite, spec_for, photo, given, expected
):
    spec = spec_for(**{"max_params": "200k"} | given)
    assert str(input_size(lambda _: lite, spec, ImageSize(*photo), 112)) == expected


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("efficientnet_b0.ra_in1k", "SiLU layers.*These can: EfficientNet-Lite"),
        ("resnext50_32x4d", "grouped convolutions"),
        ("test_vit", "not a chain"),
        ("resnet18.no_such_tag", "neither a folder nor"),
        ("hf-hub:someone/their-code", "neither a folder nor"),
    ],
)
def test_another_kind_of_network_is_refused_without_a_download(name, cause):
    with pytest.raises(InputError, match=cause):
        setup_for(name).space.whole()


def test_a_limit_on_ram_narrows_the_first_blocks_and_keeps_the_depth(timm_folder):
    limits = {"runtime": "litert-micro", "max_ram": "88KiB", "max_size": "205KiB"}
    setup = setup_for(timm_folder("tf_efficientnet_lite0"), **limits)
    spec, whole = setup.design(Shape(5, 60, 90, 3)), setup.space.backbone.whole
    cut = setup.space.expected(spec)
    assert spec.fits(cut)
    assert (cut.widths[2] < whole[2], cut.widths[6] == whole[6]) == (True, True)
    assert input_size(setup.space.choices, spec, ImageSize(160, 240), 112) == ImageSize(60, 90)


@pytest.mark.parametrize(("side", "is_warned"), [(224, True), (64, False)])
def test_an_input_that_leaves_only_the_first_blocks_is_named(timm_folder, side, is_warned):
    setup = setup_for(timm_folder("tf_efficientnet_lite0"), max_macs="12M")
    spec = setup.design(Shape(5, side, side, 3))
    warning_about = setup.space.warning_about(setup.space.expected(spec), spec)
    assert ("smaller --image-size" in (warning_about or "")) == is_warned
