"""Fit a family of networks to a budget. Searched models, controls and rivals are all fitted here.

Neither a file's size nor its latency depends on what the weights have learned. So the untrained
network is exported and measured, and the fit is corrected before any time is spent on training.
"""

from collections.abc import Callable, Collection

from pipeline.budget import FULL, QUANTITIES, Budget, Cost, amount
from pipeline.networks.family import DesignSpec, Family, Member
from profiling.errors import InputError

ATTEMPTS = 6
HEADROOM = {"file_bytes": 0.995, "latency_ms": 0.92}
"""A fit uses at most this share of a limit. A file's median latency varies between timings."""
WELL_USED = {"latency_ms": 0.78}
COMPILED_HEADROOM = 0.98
"""A compiler's times never vary, but they and its sizes depend a little on the trained weights."""


class NothingFitsError(InputError):
    """Even the smallest network is over the budget."""


def fit(family: Family[Member], design: DesignSpec) -> Member:
    """Return the best-shaped member that fills the budget.

    If no member fills it, return the fullest one that fits. If none fits, return the smallest.
    """
    usages: dict[Member, float] = {}
    for members in family.candidates(design):
        costs = {member: design.cost(member) for member in members}
        usages |= {m: design.budget.usage(c) for m, c in costs.items() if design.budget.fits(c)}
        if filling := [member for member, usage in usages.items() if usage >= FULL]:
            return min(
                filling, key=lambda member: family.shape_penalty(member, design) - usages[member]
            )
    return max(usages, key=usages.__getitem__) if usages else family.smallest(design)


def fit_measured(
    family: Family[Member],
    design: DesignSpec,
    quantities: Collection[str],
    measure: Callable[[Member], Cost],
    is_compiled: bool = False,
) -> tuple[Member, Cost]:
    """Return the fullest member that fits when `quantities` are measured, and its measured cost."""
    budget = design.budget
    headroom = dict.fromkeys(HEADROOM, COMPILED_HEADROOM) if is_compiled else HEADROOM
    aims = {name: budget.limits[name] * headroom.get(name, 1) for name in quantities}
    strict = budget.changed(aims)
    tried: dict[Member, Cost] = {}
    for _ in range(ATTEMPTS):
        member = fit(family, design.limited_to(budget.changed(aims)))
        if member in tried:
            break
        real = tried[member] = measure(member)
        is_full = budget.usage(real) >= FULL if is_compiled else is_well_used(budget, real)
        if not aims or (strict.fits(real) and is_full):
            break
        for name in aims:
            error = getattr(design.cost(member), name) / getattr(real, name)
            aims[name] = 0.99 * strict.limits[name] * error
    for bound in (strict, budget):
        if fitting := [pair for pair in tried.items() if bound.fits(pair[1])]:
            return max(fitting, key=lambda pair: budget.usage(pair[1]))
    least = [amount(name, min(getattr(cost, name) for cost in tried.values())) for name in aims]
    measured = f" The least that was measured is {' and '.join(least)}." if least else ""
    raise NothingFitsError(f"No network meets the budget of {budget}.{measured} Raise the budget.")


def too_small_a_budget(
    design: DesignSpec, smallest: object, cost: Cost, other_remedy: str
) -> NothingFitsError:
    """Return the error for a budget that even the smallest network exceeds, with what it needs."""
    over = [name for name, limit in design.budget.limits.items() if getattr(cost, name) > limit]
    needs = [
        amount(quantity, getattr(cost, quantity) * (1.01 if quantity == "latency_ms" else 1))
        for quantity in over
    ]
    options = " and ".join(QUANTITIES[quantity].option for quantity in over)
    return NothingFitsError(
        f"No network meets the budget of {design.budget}. The smallest, with {smallest} and "
        f"{design.shape.classes} classes, needs {' and '.join(needs)}. "
        f"Raise {options} to that{other_remedy and f', or {other_remedy}'}."
    )


def is_well_used(budget: Budget, cost: Cost) -> bool:
    limits = budget.limits.items()
    return any(getattr(cost, name) >= WELL_USED.get(name, FULL) * limit for name, limit in limits)
