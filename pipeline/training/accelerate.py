"""Run whole training steps as CUDA graphs, after checking each graph against the eager step."""

import gc
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pipeline.console import warn
from pipeline.training.compute import Compute

Step = Callable[..., Tensor]
"""A step takes tensors of fixed shapes, updates state in place, and returns its loss.

It must never wait for the device.
"""

WARM_UP_CALLS = 3
LOSS_TOLERANCE = 0.02
UPDATE_TOLERANCE = 0.5
SHARE_THAT_MAY_MISS = 0.2
"""These tolerances are loose, because bf16 and atomic sums add noise to a small update.

A broken graph is still caught, since it gets most of the updates entirely wrong.
"""


def accelerate(steps: Sequence[Step], state: Sequence[Tensor], compute: Compute) -> list[Step]:
    """On CUDA, wrap each step so that it replays a graph that is captured at its first call.

    `state` must list every tensor that the steps change. The graphs share their memory, so copy a
    step's loss before calling the next step.
    """
    if compute.device.type != "cuda" or not compute.settings.cuda_graphs:
        return list(steps)
    capture = _Capture(compute.device)
    return [SelfChecked(step, state, compute, capture) for step in steps]


class SelfChecked:
    """This wrapper uses `build`'s version of a step if the results agree, and otherwise warns."""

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
            for tensor, saved in zip(self.state, before, strict=True):
                tensor.detach().copy_(saved)

        def outcome(step: Step) -> tuple[Tensor, list[Tensor]]:
            restore()
            self.compute.seed(0)
            loss = step(*inputs).clone()
            pairs = zip(self.state, before, strict=True)
            return loss, [(new.detach() - old).float() for new, old in pairs]

        expected = outcome(self.step)
        try:
            # Build on zeros, so that the check catches a graph which ignores its later inputs.
            built = self.build(self.step, [torch.zeros_like(tensor) for tensor in inputs])
            if not _agree(*outcome(built), *expected):
                raise RuntimeError("its result differs from the eager step's")
        except RuntimeError as error:
            reason = str(error).partition("\n")[0]
            warn(f"The accelerated step is not used: {reason}. Training goes on eagerly.")
            return self.step
        finally:
            restore()
        return built


def _agree(loss: Tensor, updates: list[Tensor], true_loss: Tensor, true: list[Tensor]) -> bool:
    """Tell whether two steps gave the same loss and updates.

    Each tensor counts equally, so that large changes in running statistics cannot hide errors in
    the small updates of the weights.
    """
    sizes = torch.stack([update.norm() for update in true])
    misses = torch.stack([(a - b).norm() for a, b in zip(updates, true, strict=True)])
    wrong = (~(misses <= UPDATE_TOLERANCE * sizes)).sum()
    close = torch.allclose(loss, true_loss, rtol=LOSS_TOLERANCE, atol=1e-3)
    return close and bool(wrong <= SHARE_THAT_MAY_MISS * (sizes > 0).sum())


class _Capture:
    def __init__(self, device: torch.device) -> None:
        self.stream, self.pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self.generator = torch.cuda.default_generators[device.index or 0]
        self.graphs: list[torch.cuda.CUDAGraph] = []
        """Rejected graphs are kept too.

        Freeing one would free the cuBLAS workspace that all share.
        """

    def __call__(self, step: Step, held: Sequence[Tensor]) -> Step:
        graph, spare_state = torch.cuda.CUDAGraph(), self.generator.clone_state()
        self.graphs.append(graph)
        # If the garbage collector freed an earlier model's graph during a capture, the capture
        # would break.
        gc.collect()
        torch.cuda.empty_cache()
        self.stream.wait_stream(torch.cuda.current_stream())
        try:
            # This context restores the current stream, which a failed capture may not do.
            with torch.cuda.stream(self.stream):
                for _ in range(WARM_UP_CALLS):
                    step(*held)
                gc.disable()
                with torch.cuda.graph(graph, pool=self.pool, stream=self.stream):
                    loss = step(*held)
        except RuntimeError:
            # After a failed capture, the random generator may refuse every later draw.
            self.generator.graphsafe_set_state(spare_state)
            self.pool = torch.cuda.graph_pool_handle()
            raise
        finally:
            gc.enable()
            torch.cuda.current_stream().wait_stream(self.stream)

        def replay(*inputs: Tensor) -> Tensor:
            for kept, tensor in zip(held, inputs, strict=True):
                kept.copy_(tensor)
            graph.replay()
            return loss

        return replay
