import hashlib
import json
import os
import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import pytest

from sightly import Scorer
from sightly.models.hub_models import is_hub_name

SCRIPT = """
import sys, numpy, sightly
for name in sys.argv[1:]:
    try:
        scorer = sightly.Scorer(name, device="cpu", precision="int8")
        print(scorer.score(numpy.zeros((9, 9, 3), "uint8")).score)
    except sightly.SightlyError as error:
        print(error)
"""


@pytest.fixture
def hub(tiny_model, tmp_path):
    """Runs SCRIPT against a stand-in, whose ann/taste has another scale at the tag `old`."""
    old = shutil.copytree(tiny_model, tmp_path / "old")
    manifest = json.loads((old / "model.json").read_text())
    manifest["outputs"][0]["bins"] = list(range(11, 21))
    (old / "model.json").write_text(json.dumps(manifest))
    commits = {"main": "a" * 40, "old": "b" * 40}
    folders = {"a" * 40: tiny_model, "b" * 40: old}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            *_, revision, name = self.path.split("/")
            commit = commits.get(revision, revision)
            if not self.path.startswith("/ann/taste/resolve/") or commit not in folders:
                return self.send_error(404)
            content = (folders[commit] / name).read_bytes()
            self.send_response(200)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        def do_GET(self):
            self.do_HEAD()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()

        def run(*names, offline="0"):
            settings = {
                "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
                "HF_HOME": str(tmp_path / "home"),
                "HF_HUB_CACHE": str(tmp_path / "home" / "hub"),
                "HF_HUB_OFFLINE": offline,
                "NO_PROXY": "127.0.0.1",
                "no_proxy": "127.0.0.1",
            }
            command = [sys.executable, "-c", SCRIPT, *names]
            return subprocess.check_output(command, env=os.environ | settings, text=True).split(
                "\n"
            )

        yield run
        server.shutdown()


def test_a_model_comes_from_the_hub_at_a_revision_and_then_offline(hub, tiny_model):
    black = np.zeros((9, 9, 3), np.uint8)
    score = Scorer(tiny_model, device="cpu", precision="int8").score(black).score
    newest, old, absent, _ = hub("ann/taste", "ann/taste@old", "ann/other")
    assert [float(newest), float(old)] == pytest.approx([score, score + 10], abs=1e-3)
    assert "ann/other is no model: there is no such folder" in absent
    assert hub("ann/taste", "ann/taste@old", offline="1")[:2] == [newest, old]


def test_what_looks_like_a_folder_is_not_sought_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()
    names = ["models/typo", "./a/b", "a/b/c", "~/a", "../a", "mine", "a/b/", Path("a/b")]
    assert not any(map(is_hub_name, names))
    assert is_hub_name("a/b@refs/pr/1")
