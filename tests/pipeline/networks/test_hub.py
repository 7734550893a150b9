"""Downloading weights, from a mock hub on this machine into an empty cache."""

import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest
from huggingface_hub import constants

from pipeline.networks.pretrained.hub import TimmModel
from profiling.errors import InputError

WEIGHTS = b"some weights"


class MockHub(BaseHTTPRequestHandler):
    """Answers with each of its server's `statuses` in turn, and then repeats the last one."""

    def do_HEAD(self):
        status = 404
        if self.path.endswith("model.safetensors"):
            statuses, self.server.asked = self.server.statuses, self.server.asked + 1
            status = statuses.pop(0) if statuses[1:] else statuses[0]
        self.send_response(status)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", "b" * 64)
        self.send_header("Retry-After", "200")
        self.send_header("Content-Length", str(len(WEIGHTS)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(WEIGHTS)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), MockHub)
    server.statuses, server.asked, server.waits = [200], 0, []
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    # The hub's library reads HF_ENDPOINT and HF_HUB_CACHE into these when it is first imported.
    endpoint = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(time, "sleep", server.waits.append)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    huggingface_hub.close_session()
    yield server
    huggingface_hub.close_session()
    server.shutdown()
    server.server_close()


@pytest.fixture
def model(tmp_path):
    """Each test has a repository of its own, because a process remembers a failed download."""
    about = {"hf_hub_id": f"timm/{tmp_path.name}"}
    return TimmModel("resnet18.mock", {"architecture": "resnet18", "pretrained_cfg": about}, None)


def set_socks_proxy(hub, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{hub.server_port}")
    monkeypatch.setitem(sys.modules, "socksio", None)
    huggingface_hub.close_session()


@pytest.mark.parametrize("has_proxy", [False, True])
def test_cached_weights_are_used_without_asking_the_hub(hub, model, monkeypatch, has_proxy):
    huggingface_hub.hf_hub_download(model.about["hf_hub_id"], "model.safetensors")
    hub.asked = 0
    if has_proxy:
        set_socks_proxy(hub, monkeypatch)
    assert (model.weights_file().read_bytes(), hub.asked) == (WEIGHTS, 0)


def test_a_passing_fault_does_not_stop_a_download(hub, model):
    hub.statuses = [503, 200]
    assert model.weights_file().read_bytes() == WEIGHTS
    assert sum(hub.waits) < 5


@pytest.mark.parametrize("status", [403, 404, 429, 503])
def test_a_refusal_is_named_at_once_and_not_asked_for_again(hub, model, status):
    hub.statuses = [status]
    for _ in range(3):
        with pytest.raises(InputError, match=rf"\b{status}\b"):
            model.weights_file()
    assert (hub.asked, sum(hub.waits) < 5) == (2, True)


def test_a_proxy_that_cannot_be_used_is_named(hub, model, monkeypatch):
    set_socks_proxy(hub, monkeypatch)
    with pytest.raises(InputError, match="socksio"):
        model.weights_file()


def test_each_wait_in_the_middle_of_a_download_is_announced(hub, model, caplog, monkeypatch):
    """The hub's library makes these waits itself, and logs a warning before each."""
    monkeypatch.setattr(huggingface_hub.logging.get_logger(), "propagate", True)
    hub.statuses = [200, 200, 429, 200]
    assert model.weights_file().read_bytes() == WEIGHTS
    assert hub.waits
    assert all(str(seconds) in caplog.text for seconds in hub.waits)
