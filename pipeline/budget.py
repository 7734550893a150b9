"""Define a network's cost, the budget that it must fit, and the one test of whether it fits."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

FULL = 0.9
"""A network fills its budget if it uses at least this share."""


@dataclass(frozen=True)
class Quantity:
    unit: str
    option: str
    counted: bool = False
    """A counted quantity is exact from the layers. Others are estimated, then checked on a file."""
    adds_up: bool = True
    """If this is true, the quantity is a sum over the layers. Otherwise it is their maximum."""
    grows_with_pixels: bool = False


QUANTITIES = {
    "params": Quantity("parameters", "--max-params", counted=True),
    "macs": Quantity("MACs", "--max-macs", counted=True, grows_with_pixels=True),
    "file_bytes": Quantity("bytes", "--max-size"),
    "latency_ms": Quantity("ms", "--max-latency", grows_with_pixels=True),
    "ram_bytes": Quantity("bytes of RAM", "--max-ram", adds_up=False, grows_with_pixels=True),
}


def amount(quantity: str, value: float) -> str:
    number = f"{value:.3g}" if quantity == "latency_ms" else f"{round(value):,}"
    return f"{number} {QUANTITIES[quantity].unit}"


@dataclass(frozen=True)
class Cost:
    params: int = 0
    macs: int = 0
    file_bytes: int = 0
    latency_ms: float = 0.0
    ram_bytes: int = 0
    resident_bytes: int = 0
    """This part of `ram_bytes` stays in use while other layers run."""

    def __add__(self, other: "Cost") -> "Cost":
        """Return the cost of running two parts of a network, one after the other."""
        return Cost(
            self.params + other.params,
            self.macs + other.macs,
            self.file_bytes + other.file_bytes,
            self.latency_ms + other.latency_ms,
            max(self.ram_bytes + other.resident_bytes, other.ram_bytes + self.resident_bytes),
            self.resident_bytes + other.resident_bytes,
        )


@dataclass(frozen=True)
class Budget:
    """A budget sets upper limits on the fields of `Cost`.

    A network must meet all that are given.
    """

    params: int | None = None
    macs: int | None = None
    file_bytes: int | None = None
    latency_ms: float | None = None
    ram_bytes: int | None = None

    @property
    def limits(self) -> dict[str, float]:
        return {quantity: limit for quantity, limit in vars(self).items() if limit is not None}

    @property
    def counted(self) -> "Budget":
        """Return only the limits that can be checked without exporting or timing a file."""
        return self.changed({name: None for name, q in QUANTITIES.items() if not q.counted})

    @property
    def on_pixels(self) -> "Budget":
        """Return only the limits that a smaller input makes easier to meet."""
        others = (name for name, q in QUANTITIES.items() if not q.grows_with_pixels)
        return self.changed(dict.fromkeys(others))

    def changed(self, limits: Mapping[str, Any]) -> "Budget":
        return replace(self, **limits)

    def usage(self, cost: Cost) -> float:
        """Return the share that `cost` uses of the tightest limit, or 0 if there are no limits."""
        shares = (getattr(cost, quantity) / limit for quantity, limit in self.limits.items())
        return max(shares, default=0.0)

    def fits(self, cost: Cost) -> bool:
        return self.usage(cost) <= 1

    def __str__(self) -> str:
        return ", ".join(amount(*limit) for limit in self.limits.items()) or "none"
