"""Fetching and preparing an encoder, against a hub on loopback."""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants
from PIL import Image
from safetensors.numpy import load_file, save_file

from sightly import Scorer, SightlyError
from sightly.models.encoder_weights import load_encoder_weights
from sightly.network.published import describe_encoder


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        first, last = map(int, self.headers["range"].removeprefix("bytes=").split("-"))
        hub.requests.append((first, last, self.path, self.headers["user-agent"]))
        if len(hub.requests) > hub.stall_after:
            hub.stalled.set()
            hub.released.wait(60)
            return
        status = hub.refusals.pop() if hub.refusals else 206 if hub.serves_ranges else 200
        body = {206: hub.checkpoint[first : last + 1], 200: hub.checkpoint}.get(status, b"")
        self.send_response(status)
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
        server.refusals, server.serves_ranges = [], True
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
def model(tiny_model, tmp_path):
    """A model whose encoder is on the hub."""
    model = shutil.copytree(tiny_model, tmp_path / "model")
    manifest = json.loads((model / "model.json").read_text())
    manifest["encoder"] |= {"source": "some/encoder", "revision": "a" * 40}
    (model / "model.json").write_text(json.dumps(manifest))
    return model


@pytest.fixture
def expected(tiny_model, photo):
    return Scorer(tiny_model).score(photo).score


@pytest.fixture
def cache(hub, expected, tmp_path, monkeypatch):
    """Gives this process empty caches, and the hub on loopback."""
    address = f"http://127.0.0.1:{hub.server_port}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("SIGHTLY_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def start(hub, model, photo, tmp_path):
    """Starts `sightly score` with an empty cache."""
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


def test_without_a_hub_the_remedy_is_named_and_works(start, hub, tiny_encoder, other_encoder):
    hub.stall_after = 0
    hub.released.set()  # so every connection is dropped
    offline = start()
    messages = offline.communicate()[1]
    assert offline.returncode == 2 and "--encoder DIR" in messages and "Traceback" not in messages

    assert "are not those of some/encoder" in start("--encoder", other_encoder).communicate()[1]

    assert 1 < score_of(start("--encoder", tiny_encoder)) < 10


def test_a_mirror_that_ignores_ranges_is_asked_once(cache, hub, model, photo, expected):
    hub.serves_ranges = False
    assert Scorer(model).score(photo).score == expected
    assert len(hub.requests) == 1


def test_a_busy_hub_is_waited_for(cache, hub, model, photo, expected, monkeypatch):
    waits = []
    monkeypatch.setattr("time.sleep", waits.append)
    hub.refusals = [429, 503, 429, 503, 429]
    assert Scorer(model).score(photo).score == expected
    assert len(waits) == 5 and waits == sorted(waits) and waits[0] < waits[-1]


def in_hub_cache(encoder, tmp_path, commit):
    repository = tmp_path / "hub/models--some--encoder"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    return shutil.copytree(encoder, repository / "snapshots" / commit)


@pytest.mark.parametrize("commit", ["a" * 40, "b" * 40])
def test_the_hub_clients_cache_is_used_offline(
    cache, hub, model, photo, expected, tiny_encoder, tmp_path, monkeypatch, commit
):
    in_hub_cache(tiny_encoder, tmp_path, commit)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert Scorer(model).score(photo).score == expected
    assert describe_encoder("some/encoder", [1]).revision == commit
    assert not hub.requests


def zero_half(file):
    data = file.read_bytes()
    file.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))


def test_damage_to_the_hub_clients_cache_is_passed_over(
    cache, model, photo, expected, tiny_encoder, tmp_path
):
    zero_half(in_hub_cache(tiny_encoder, tmp_path, "a" * 40) / "model.safetensors")
    assert Scorer(model).score(photo).score == expected


@pytest.mark.parametrize("name", ["weights.bin", "encoder.onnx", "checksum"])
def test_a_damaged_encoder_is_prepared_again(cache, model, photo, expected, caplog, name):
    Scorer(model)
    (file,) = cache.glob(f"encoders/*/{name}")
    for damage in (zero_half, lambda file: os.truncate(file, 9), os.remove):
        damage(file)
        caplog.clear()
        assert Scorer(model).score(photo).score == expected
        assert "is damaged" in caplog.text


@pytest.mark.parametrize("has_checksums", [True, False])
def test_damaged_weights_are_fetched_again(cache, hub, model, photo, expected, has_checksums):
    def requests_to_prepare_again():
        shutil.rmtree(cache / "encoders")
        hub.requests.clear()
        assert Scorer(model).score(photo).score == expected
        return len(hub.requests)

    Scorer(model)
    for checksum in [] if has_checksums else list(cache.glob("weights/*/*.crc32")):
        checksum.unlink()
    assert requests_to_prepare_again() == 0
    zero_half(max(cache.glob("weights/*/*"), key=lambda file: file.stat().st_size))
    assert (requests_to_prepare_again() == 1) == has_checksums


def test_a_warm_cache_serves_others_without_being_written(cache, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "weights.bin").write_text("the user's own")
    umask = os.umask(0o022)
    try:
        scorer = Scorer(model)
    finally:
        os.umask(umask)
    assert (tmp_path / "weights.bin").read_text() == "the user's own"
    for lock in list(cache.rglob("*lock")):
        lock.unlink()
    before = {path: path.stat() for path in cache.rglob("*")}
    assert all(status.st_mode & 0o004 for status in before.values())
    Scorer(model)
    load_encoder_weights(scorer.model.manifest.encoder)
    assert {path: path.stat().st_mtime_ns for path in cache.rglob("*")} == {
        path: status.st_mtime_ns for path, status in before.items()
    }


@pytest.fixture
def other_encoder(tiny_encoder, tmp_path):
    other = shutil.copytree(tiny_encoder, tmp_path / "other")
    weights = load_file(other / "model.safetensors")
    save_file({name: 2 * weight for name, weight in weights.items()}, other / "model.safetensors")
    return other


def test_the_variable_replaces_no_other_encoder(
    cache, hub, model, photo, expected, tiny_encoder, other_encoder, monkeypatch
):
    other = describe_encoder(str(other_encoder), [1])
    monkeypatch.setenv("SIGHTLY_ENCODER", str(tiny_encoder))
    assert describe_encoder(str(other_encoder), [1]) == other
    assert load_encoder_weights(other).checkpoint.folder == other_encoder
    assert Scorer(model).score(photo).score == expected
    assert not hub.requests


def test_a_named_folder_stands_in_for_the_hub(cache, hub, tiny_encoder):
    spec = describe_encoder("some/encoder", [1], folder=tiny_encoder)
    in_folder = load_encoder_weights(spec, tiny_encoder)
    assert not hub.requests
    assert load_encoder_weights(spec).digest() == in_folder.digest()  # on another machine
    assert hub.requests[0][2] == "/some/encoder/resolve/main/model.safetensors"


def test_settings_saved_by_transformers_5_are_read(other_encoder):
    spec = describe_encoder(str(other_encoder), [1])
    old = other_encoder / "preprocessor_config.json"
    whole = {"image_processor": json.loads(old.read_text()), "processor_class": "SiglipProcessor"}
    (other_encoder / "processor_config.json").write_text(json.dumps(whole))
    old.unlink()
    assert describe_encoder(str(other_encoder), [1]) == spec


@pytest.mark.parametrize("config", [{"model_type": "bert"}, {"model_type": "unheard-of"}, {}])
def test_an_unsupported_encoder_is_named_as_such(cache, tmp_path, monkeypatch, config):
    (tmp_path / "text").mkdir()
    (tmp_path / "text/config.json").write_text(json.dumps(config))
    in_hub_cache(tmp_path / "text", tmp_path, "a" * 40)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(SightlyError, match="not an encoder that Sightly runs"):
        describe_encoder("some/encoder", [1])
