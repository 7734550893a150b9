"""Propose macro-architectures for one backbone: a few depths, each at its largest allowed input."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pipeline.budget import FULL, Budget
from pipeline.networks.family import DesignSpec
from pipeline.networks.pretrained.backbone import Backbone
from pipeline.networks.pretrained.subnet import Subnet
from pipeline.search.macro import MacroArchitecture
from pipeline.search.space import Meter
from pipeline.search.subnets.input_size import USEFUL_STRIDE
from pipeline.targets.fitting import is_well_used
from profiling.images import ImageSize

OVERREACH = {"params": 1.25, "file_bytes": 1.3, "macs": 1.08, "latency_ms": 1.0, "ram_bytes": 1.45}
"""Whole blocks may use this multiple of a limit, because narrowing them closes the gap.

For RAM, narrowing costs little, since only a few blocks set the peak.
"""
GROWTH = 1.9
"""Each depth in the ladder has at least this many times the parameters of the previous one."""
LEAST_LAST_MAP = 10
"""Pretrained blocks score poorly if the last feature map has fewer pixels than this."""
LARGE_PIXEL_RATIO = 1.25
"""If the next larger input has this many times the pixels, the input alone cannot fill a budget.

That happens with tiny inputs, and on a board that takes only a few sizes. Blocks are then added.
"""


def macros_of(
    source: str,
    backbone: Backbone,
    design: DesignSpec,
    sizes: Sequence[ImageSize],
    meter: Meter | None = None,
) -> Iterator[MacroArchitecture]:
    """Yield macro-architectures, the deepest first. One may be yielded more than once.

    `sizes` are the allowed inputs, largest first.
    """
    depths = _depths(backbone, design)
    can_drop = bool(design.budget.ram_bytes and backbone.can_drop_a_stride and sizes[1:])

    def is_promising(whole: Subnet, size: ImageSize, budget: Budget) -> bool:
        last, cost = len(whole.widths) - 1, replace(design, shape=design.shape.at(size)).cost(whole)
        is_full = is_well_used(budget, cost) or last >= depths[0]
        is_coarse = size.reduced(whole.backbone.stride_at(last)).pixels < LEAST_LAST_MAP
        return is_full and (not is_coarse or last == depths[-1])

    for last in depths:
        widths = (whole := whole_blocks(backbone, last, design)).widths
        eased = eased_limits(budget := as_timed(whole, design, sizes, meter))
        # In a backbone that can drop a stride, the stem sets the peak of RAM and cannot spare a
        # channel. So the limit on RAM is not eased.
        strict = eased.changed({"ram_bytes": budget.ram_bytes}) if can_drop else eased
        if not (size := largest(whole, design, strict, sizes)):
            continue
        if can_drop and size != sizes[0]:
            # Dropping a stride helps only if the input had to shrink.
            finer = Subnet(backbone.without_a_stride, widths)
            own = largest(finer, design, eased, sizes[sizes.index(size) :])
            if own and is_promising(finer, own, budget):
                yield MacroArchitecture(own, source, last, drops_a_stride=True)
        options, larger = [whole], sizes[: sizes.index(size)]
        if larger and larger[-1].pixels > LARGE_PIXEL_RATIO * size.pixels:
            options += _fuller(whole, replace(design, shape=design.shape.at(size), budget=budget))
        if promising := [each for each in options if is_promising(each, size, budget)]:
            yield MacroArchitecture(size, source, len(promising[-1].widths) - 1)


def whole_blocks(backbone: Backbone, last: int, design: DesignSpec) -> Subnet:
    widths = backbone.whole[: last + 1]
    if design.budget.ram_bytes:
        # A board's kernels may need far more scratch space at widths that are not multiples of 16.
        widths = tuple(width // 16 * 16 or width for width in widths)
    return Subnet(backbone, widths)


def largest(
    whole: Subnet, design: DesignSpec, budget: Budget, among: Sequence[ImageSize]
) -> ImageSize | None:
    designs = (replace(design, shape=design.shape.at(size), budget=budget) for size in among)
    return next((each.shape.size for each in designs if each.fits(whole)), None)


def as_timed(
    whole: Subnet, design: DesignSpec, sizes: Sequence[ImageSize], meter: Meter | None
) -> Budget:
    """Return the budget with its latency limit corrected by a real timing of `whole`.

    The latency model underestimates some backbones more than others.
    """
    if not meter or not (size := largest(whole, design, design.budget.on_pixels, sizes)):
        return design.budget
    own = replace(design, shape=design.shape.at(size))
    error = own.cost(whole).latency_ms / meter(whole, own.shape).latency_ms
    return design.budget.changed({"latency_ms": error * design.budget.limits["latency_ms"]})


def eased_limits(budget: Budget) -> Budget:
    return budget.changed({name: OVERREACH[name] * limit for name, limit in budget.limits.items()})


def _fuller(whole: Subnet, design: DesignSpec) -> Iterator[Subnet]:
    """Yield ever deeper subnets, each using more of the budget, until one fills it or none fits.

    A depth that uses no more of the budget is passed over, as when RAM is the tightest limit.
    """
    backbone = whole.backbone
    for end in filter(backbone.can_end_at, range(len(whole.widths), len(backbone.blocks))):
        deeper = whole_blocks(backbone, end, design)
        if design.usage(whole) >= FULL or not design.fits(deeper):
            return
        if design.usage(deeper) > design.usage(whole):
            yield (whole := deeper)


def _depths(backbone: Backbone, design: DesignSpec) -> list[int]:
    """Return the last blocks to try, the deepest first.

    They are the deepest that the limits on weights allow, and a ladder of shallower ones.
    """
    pixels = dict.fromkeys(design.budget.on_pixels.limits)
    by_weights = design.limited_to(eased_limits(design.budget).changed(pixels))
    wholes = {
        end: Subnet(backbone, backbone.whole[: end + 1])
        for end in range(len(backbone.blocks))
        if backbone.can_end_at(end)
    }
    params = {
        end: design.cost(whole).params for end, whole in wholes.items() if by_weights.fits(whole)
    }
    ladder: list[int] = []
    for end in params:
        is_useful = backbone.stride_at(end - 1) >= USEFUL_STRIDE
        if is_useful and (not ladder or params[end] >= GROWTH * params[ladder[-1]]):
            ladder.append(end)
    if not params or not (by_weights.budget.limits or not ladder):
        return ladder[::-1]
    deepest = max(params)
    return [deepest, *(end for end in ladder[::-1] if 1.5 * params[end] <= params[deepest])]
