import pytest
from pipeline.runs.downloads import with_source

from pipeline.config.kinds import SOURCES
from pipeline.config.options import checked
from pipeline.planning.setup import Setup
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
def test_a_lighter_source_is_tried_where_work_or_ram_is_limited(limit, count, monkeypatch):
    monkeypatch.setattr("pipeline.runs.downloads._can_be_had", lambda _: True)
    given = checked({"preset": "quick", "pretrained": True} | limit)
    settings = with_source(given, Setup.of(first_spec(given)), None)[1].settings
    assert (settings.pretrained, *settings.other_sources) == SOURCES[:count]
