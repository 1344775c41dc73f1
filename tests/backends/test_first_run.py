"""Fetching and preparing an encoder, against a hub on loopback."""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

from sightly import Scorer


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        first, last = map(int, self.headers["range"].removeprefix("bytes=").split("-"))
        hub.requests.append((first, last, self.path, self.headers["user-agent"]))
        if len(hub.requests) > hub.stall_after:
            hub.stalled.set()
            hub.released.wait(60)
            return
        body = hub.checkpoint[first : last + 1]
        self.send_response(206)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tiny_encoder):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.checkpoint = (tiny_encoder / "model.safetensors").read_bytes()
        server.requests, server.stall_after = [], 10**6
        server.stalled, server.released = threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.released.set()
        server.shutdown()


@pytest.fixture
def photo(tmp_path):
    Image.effect_mandelbrot((50, 40), (-2, -1, 1, 1), 30).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


@pytest.fixture
def start(hub, tiny_model, photo, tmp_path):
    """Starts `sightly score` with an empty cache, on a model whose encoder is on the hub."""
    model = shutil.copytree(tiny_model, tmp_path / "model")
    manifest = json.loads((model / "model.json").read_text())
    manifest["encoder"] |= {"source": "some/encoder", "revision": "a" * 40}
    (model / "model.json").write_text(json.dumps(manifest))
    environment = os.environ | {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        "SIGHTLY_CACHE": str(tmp_path / "cache"),
    }
    command = [sys.executable, "-m", "sightly", "score", photo, "--model", model]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return lambda *options: subprocess.Popen([*command, *options], env=environment, **pipes)


def score_of(process):
    rows, messages = process.communicate()
    assert process.returncode == 0, messages
    return float(rows.splitlines()[1].split(",")[1])


def test_concurrent_first_runs_fetch_only_what_they_need_and_once(start, hub, tiny_model, photo):
    expected = Scorer(tiny_model).score(photo).score
    assert list(map(score_of, [start(), start(), start()])) == pytest.approx([expected] * 3)
    tensors = [request for request in hub.requests if request[0] > 8]  # past the header
    assert len(tensors) == len(set(tensors))
    # The pooling head is not read, and is over a fifth of the checkpoint.
    assert sum(last + 1 - first for first, last, *_ in tensors) < 0.85 * len(hub.checkpoint)
    assert {request[2:] for request in hub.requests} == {
        (f"/some/encoder/resolve/{'a' * 40}/model.safetensors", "sightly")
    }
    hub.requests.clear()
    in_int8 = Scorer(tiny_model, precision="int8").score(photo).score
    assert score_of(start("--precision", "int8")) == pytest.approx(in_int8)
    assert not hub.requests


def test_a_killed_first_run_is_taken_up(start, hub, tiny_model, photo):
    hub.stall_after = 25
    killed = start()
    assert hub.stalled.wait(60)
    killed.kill()
    killed.communicate()
    hub.stall_after = 10**6
    assert score_of(start()) == pytest.approx(Scorer(tiny_model).score(photo).score)
    assert hub.requests.count(hub.requests[2]) == 1


def test_without_a_hub_the_remedy_is_named_and_works(start, hub, tiny_encoder, tmp_path):
    hub.stall_after = 0
    hub.released.set()  # so every connection is dropped
    offline = start()
    messages = offline.communicate()[1]
    assert offline.returncode == 2 and "--encoder DIR" in messages and "Traceback" not in messages

    other = shutil.copytree(tiny_encoder, tmp_path / "other")
    weights = load_file(other / "model.safetensors")
    save_file({name: 2 * weight for name, weight in weights.items()}, other / "model.safetensors")
    assert "are not those of some/encoder" in start("--encoder", other).communicate()[1]

    assert 1 < score_of(start("--encoder", tiny_encoder)) < 10
