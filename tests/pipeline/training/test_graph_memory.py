"""A search's batch must leave room for the private memory pool of its CUDA graphs."""

import pytest

from pipeline.config.options import checked
from pipeline.data.dataset import Shape
from pipeline.planning import batch_sizes
from pipeline.planning.setup import Setup
from pipeline.runs.resolving import first_spec


@pytest.mark.parametrize(
    ("device", "graphs", "search_batch"),
    [("cuda", True, 8), ("cuda", False, 16), ("cpu", True, 16)],
)
def test_only_a_search_with_cuda_graphs_needs_twice_the_memory(
    monkeypatch, device, graphs, search_batch
):
    monkeypatch.setattr("pipeline.training.compute.cuda_problem", lambda _: None)
    monkeypatch.setattr(batch_sizes, "bytes_an_image", lambda *_: {"search": 1e6, "searched": 1e6})
    given = {"preset": "quick", "max_params": "50k", "device": device}
    given = checked(given | {"compute.cuda_graphs": graphs})
    room_for_twenty_images = round(20e6 / batch_sizes.SHARE_OF_MEMORY)
    fitted = batch_sizes.fit_batch_sizes(
        Setup.of(spec := first_spec(given)),
        spec,
        given,
        Shape(10, 32, 32, 3),
        room_for_twenty_images,
    )
    assert fitted == {"search.batch_size": search_batch, "train.batch_size": 16}
