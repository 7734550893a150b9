"""Whole training steps as CUDA graphs, which check themselves before they are trusted."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pipeline.console import warn
from pipeline.training.compute import Compute

Step = Callable[..., Tensor]
"""Takes tensors of fixed shapes, updates state in place, gives its loss, and never waits."""

WARM_UP_CALLS = 3
LOSS_TOLERANCE = 0.02
UPDATE_TOLERANCE = 0.25
"""Loose, since bf16 and atomic sums blur an update; a broken graph misses by its whole size."""


def accelerate(step: Step, state: Sequence[Tensor], compute: Compute) -> Step:
    """On CUDA, replay `step` from a graph made at the first call. `state` is all it changes."""
    if compute.device.type != "cuda" or not compute.settings.cuda_graphs:
        return step
    return SelfChecked(step, state, compute, capture)


class SelfChecked:
    """Uses `build`'s version of a step if it does what the step does, and otherwise warns."""

    def __init__(
        self,
        step: Step,
        state: Sequence[Tensor],
        compute: Compute,
        build: Callable[[Step, Sequence[Tensor]], Step],
    ) -> None:
        self.step, self.state, self.compute, self.build = step, state, compute, build
        self.chosen: Step | None = None

    def __call__(self, *inputs: Tensor) -> Tensor:
        if self.chosen is None:
            devices = [self.compute.device] if self.compute.device.type == "cuda" else []
            with torch.random.fork_rng(devices):
                self.chosen = self._choose(inputs)
        return self.chosen(*inputs)

    def _choose(self, inputs: Sequence[Tensor]) -> Step:
        before = [tensor.detach().clone() for tensor in self.state]

        def restore() -> None:
            with torch.no_grad():
                for tensor, saved in zip(self.state, before, strict=True):
                    tensor.copy_(saved)

        def outcome(step: Step) -> tuple[Tensor, Tensor]:
            restore()
            self.compute.seed(0)
            loss = step(*inputs).clone()
            pairs = zip(self.state, before, strict=True)
            return loss, torch.cat([(new.detach() - old).flatten().float() for new, old in pairs])

        expected_loss, expected_update = outcome(self.step)
        try:
            built = self.build(self.step, inputs)
            loss, update = outcome(built)
            miss = (update - expected_update).norm()
            if not (
                torch.allclose(loss, expected_loss, rtol=LOSS_TOLERANCE, atol=1e-3)
                and miss <= UPDATE_TOLERANCE * expected_update.norm()
            ):
                raise RuntimeError("its result differs from the eager step's")
        except RuntimeError as error:
            reason = str(error).partition("\n")[0]
            warn(f"The accelerated step is not used: {reason}. Training goes on eagerly.")
            return self.step
        finally:
            restore()
        return built


def capture(step: Step, inputs: Sequence[Tensor]) -> Step:
    held = [tensor.clone() for tensor in inputs]
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_CALLS):
            step(*held)
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    # The outer context puts the current stream back even when a failed capture does not.
    with torch.cuda.stream(stream), torch.cuda.graph(graph, stream=stream):
        loss = step(*held)

    def replay(*inputs: Tensor) -> Tensor:
        for kept, tensor in zip(held, inputs, strict=True):
            kept.copy_(tensor)
        graph.replay()
        return loss

    return replay
