import pytest

from pipeline.config.kinds import SOURCES
from pipeline.config.options import checked
from pipeline.runs.resolving import first_spec


@pytest.mark.parametrize(
    ("limit", "count"),
    [
        ({"max_params": "200k"}, 1),
        ({"max_size": "500KB"}, 1),
        ({"max_params": "200k", "other_sources": SOURCES[1]}, 2),
        ({"max_params": "200k", "max_macs": "10M"}, 2),
        ({"max_latency": "1ms"}, 2),
        ({"max_ram": "200KiB"}, 2),
    ],
)
def test_a_lighter_backbone_is_tried_where_work_or_ram_is_limited(limit, count):
    spec = first_spec(checked({"preset": "quick", "pretrained": True} | limit))
    assert (spec.pretrained, *spec.other_sources) == SOURCES[:count]
