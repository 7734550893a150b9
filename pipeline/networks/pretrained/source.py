"""Load the backbone that a run searches within. Once the run has a copy, timm is not needed."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.networks.pretrained.backbone import Backbone
from profiling.errors import damaged
from profiling.files import write_json

if TYPE_CHECKING:
    from torch import nn

FILES = NETWORK_FILE, WEIGHTS_FILE = "network.json", "weights.safetensors"


@dataclass(frozen=True)
class Source:
    given: str
    """This is the timm name or the folder that the user gave."""
    copy: Path | None
    """The run keeps its copy of the backbone in this folder."""

    @cached_property
    def backbone(self) -> Backbone:
        """Return the backbone's structure, without downloading its weights."""
        return self._saved_backbone() or self._converted(with_weights=False)[0]

    def blocks_as(self, backbone: Backbone) -> "nn.ModuleList":
        """Return the pretrained blocks for a variant that differs only in strides and padding."""
        from torch import nn

        from pipeline.networks.pretrained.module import BlockModule

        blocks = nn.ModuleList(map(BlockModule, backbone.blocks)).eval()
        blocks.load_state_dict(self.blocks().state_dict())
        return blocks

    def blocks(self) -> "nn.ModuleList":
        """Return new modules that hold the pretrained weights."""
        from torch import nn

        from pipeline.networks.pretrained.module import BlockModule
        from pipeline.networks.tensor_files import load_or_refuse

        if not (self.copy and self._saved_backbone() and (self.copy / WEIGHTS_FILE).exists()):
            return self._converted(with_weights=True)[1]
        blocks = nn.ModuleList(map(BlockModule, self.backbone.blocks)).eval()
        load_or_refuse(self.copy / WEIGHTS_FILE, blocks.state_dict())
        return blocks

    def save_source(self, folder: Path) -> None:
        from pipeline.networks.tensor_files import save_tensors

        backbone, blocks = self.backbone, self.blocks()
        save_tensors(folder / WEIGHTS_FILE, blocks.state_dict())
        write_json(folder / NETWORK_FILE, {"given": self.given, **backbone.to_json()})

    def _saved_backbone(self) -> Backbone | None:
        if not self.copy or not (path := self.copy / NETWORK_FILE).exists():
            return None
        try:
            stored = json.loads(path.read_bytes())
            return Backbone.read(stored) if stored["given"] == self.given else None
        except (ValueError, KeyError, TypeError) as error:
            raise damaged(path, error) from error

    def _converted(self, with_weights: bool) -> "tuple[Backbone, nn.ModuleList]":
        import torch

        from pipeline.networks.pretrained.conversion import converted
        from pipeline.networks.pretrained.hub import TimmModel

        model = TimmModel.named(self.given)
        with torch.random.fork_rng([]):
            return converted(model, model.load() if with_weights else model.build())
