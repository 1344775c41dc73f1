"""Against the real command, on loopback."""

import http.client
import io
import json
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx
import pytest
import uvicorn
from playwright.sync_api import expect

from sightly import Scorer, SightlyError
from sightly.server.access import check_token_rule
from sightly.server.app import create_app
from sightly.server.run import bind, listen
from sightly.server.uploads import Limits

SIGHTLY = [sys.executable, "-m", "sightly"]
MULTIPART = {"Content-Type": "multipart/form-data; boundary=x"}
PART = b'--x\r\nContent-Disposition: form-data; name="files"; filename="a.jpg"\r\n\r\n'


@contextmanager
def serving(model, *options):
    command = [*SIGHTLY, "serve", "--port", "0", "--model", model, *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(m[0] for line in server.stderr if (m := re.search(r"http://\S+", line)))
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                yield client
        finally:
            server.send_signal(signal.SIGINT)
        assert "Traceback" not in server.stderr.read()
    assert server.returncode == 0


@pytest.fixture(scope="module")
def client(tiny_model):
    with serving(tiny_model, "--max-files", "4", "--max-megabytes", "2", "--max-queue", "16") as it:
        yield it


@pytest.fixture(scope="module")
def guarded(tiny_model):
    with serving(tiny_model, "--token", "s3cret") as it:
        yield it


@pytest.fixture(scope="module")
def jpegs(picture):
    files = [io.BytesIO() for _ in range(3)]
    for seed, file in enumerate(files):
        picture(seed).save(file, "JPEG")
    return [file.getvalue() for file in files]


def post(client, *files, **options):
    return client.post("/v1/score", files=[("files", file) for file in files], **options)


def begin_upload(port, length=1000):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("POST", "/v1/score", PART, {**MULTIPART, "Content-Length": str(length)})
    return connection


def wait_for_queue(client, length):
    for _ in range(2000):
        if client.get("/health").json()["queued"] == length:
            return
        time.sleep(0.01)
    pytest.fail(f"the queue never held {length} requests")


def test_rows_are_the_commands_and_a_bad_file_fails_alone(client, jpegs, tiny_model, tmp_path):
    files = {"a.jpg": jpegs[0], "cut.jpg": jpegs[1][:-200], "é.jpg": jpegs[2], "empty.jpg": b""}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    command = [*SIGHTLY, "score", *files, "-o", "out.jsonl", "--model", tiny_model]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [row["error"] is None for row in rows] == [True, False, True, False]
    assert post(client, *files.items()).json() == {"results": rows}


def test_sixteen_clients_each_get_their_own_answer(client, jpegs):
    def score(n):
        return post(client, ("a.jpg", jpegs[n % 3])).json()["results"][0]["score"]

    alone = [score(n) for n in range(3)]
    assert len(set(alone)) == 3
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(score, range(48))) == alone * 16


def test_a_path_is_never_read(client, jpegs, tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(jpegs[0])
    assert client.post("/v1/score", data={"files": str(path)}).status_code == 422
    assert client.post("/v1/score", json={"files": [str(path)]}).status_code == 422
    rows = post(client, (None, str(path)), (str(path), b""), ("b", jpegs[0])).json()["results"]
    assert [row["score"] is None for row in rows] == [True, True, False]


@pytest.mark.parametrize(
    ("headers", "body", "status"),
    [
        ({}, b"", 422),
        ({"Content-Type": "image/jpeg"}, b"\xff\xd8\xff", 422),
        ({"Content-Type": "multipart/form-data"}, PART, 400),
        (MULTIPART, b"not multipart", 400),
        (MULTIPART, PART + b"never closed", 422),
        (MULTIPART, PART.replace(b'name="files"; ', b"") + b"\r\n--x--", 400),
        (MULTIPART, PART.replace(b"a.jpg", b"caf\xe9") + b"\r\n--x--", 200),
        (MULTIPART, (PART + b"\r\n") * 5 + b"--x--", 400),
    ],
)
def test_a_wrong_request_is_told_why(client, headers, body, status):
    response = client.post("/v1/score", content=body, headers=headers)
    assert response.status_code == status
    assert response.json()["detail" if status != 200 else "results"]


def test_size_is_limited_whether_or_not_it_is_declared(client):
    with closing(begin_upload(client.base_url.port, length=10**10)) as connection:
        assert connection.getresponse().status == 413
    chunks = iter([PART, *[b"0" * 100_000] * 25])
    assert client.post("/v1/score", content=chunks, headers=MULTIPART).status_code == 413


def test_a_full_queue_answers_503_and_recovers(client, jpegs):
    uploads = [begin_upload(client.base_url.port) for _ in range(16)]
    wait_for_queue(client, 16)
    refused = post(client, ("a.jpg", jpegs[0]))
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    for connection in uploads:
        connection.close()
    wait_for_queue(client, 0)
    assert post(client, ("a.jpg", jpegs[0])).status_code == 200


def test_a_stalled_upload_gives_up_its_place(tiny_model):
    app = create_app(Scorer(tiny_model), Limits(queue=1, pause_seconds=0.05))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with bind("127.0.0.1", 0) as listener:
        port = httpx.URL(listen(listener)).port
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            for _ in range(2):
                with closing(begin_upload(port)) as connection:
                    assert connection.getresponse().status == 408
        finally:
            server.should_exit = True
            thread.join()


def test_without_a_token_only_localhost_and_its_own_page_are_served(client, jpegs):
    def status(**headers):
        return post(client, ("a.jpg", jpegs[0]), headers=headers).status_code

    assert client.base_url.host == "127.0.0.1"
    assert status(host="localhost:1", origin="http://localhost:1") == status(host="[::1]") == 200
    assert status(host="photos.invalid") == status(origin="http://photos.invalid") == 403


def test_a_token_is_checked(guarded, jpegs):
    def status(value):
        return post(guarded, ("a.jpg", jpegs[0]), headers={"Authorization": value}).status_code

    assert post(guarded, ("a.jpg", jpegs[0])).status_code == 401
    assert {status(wrong) for wrong in ("Bearer s3", "Basic s3cret", b"Bearer \xe9")} == {401}
    assert status("Bearer s3cret") == 200
    assert guarded.get("/health").json()["status"] == "ok"


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "127.0.0.1.invalid"])
def test_any_address_but_loopback_needs_a_token(host):
    check_token_rule(host, "s3cret")
    with pytest.raises(SightlyError, match="needs a token"):
        check_token_rule(host, None)
    with pytest.raises(SightlyError, match="one word"):
        check_token_rule(host, "")


def test_a_port_in_use(client):
    with pytest.raises(SightlyError, match=r"cannot listen on 127\.0\.0\.1"):
        bind("127.0.0.1", client.base_url.port)


def test_the_drop_page_scores_and_keeps_names_as_text(page, guarded, jpegs):
    name = '<img src=x onerror=alert(1)> "a".jpg'
    files = [
        {"name": name, "mimeType": "image/jpeg", "buffer": jpegs[0]},
        {"name": "notes.jpg", "mimeType": "image/jpeg", "buffer": b"<b>hello</b>"},
    ]
    page.goto(str(guarded.base_url))
    page.set_input_files("#files", files[:1])
    expect(page.locator(".alarm")).to_contain_text("needs its token. Enter it in the field above")
    page.fill("#token", "wrong")
    page.set_input_files("#files", files[:1])
    expect(page.locator(".alarm").first).to_contain_text("not this server's token")
    page.fill("#token", "s3cret")
    page.set_input_files("#files", files)
    answer = post(guarded, ("a", jpegs[0]), headers={"Authorization": "Bearer s3cret"}).json()
    good, bad = page.locator(".result").nth(1), page.locator(".result").first
    expect(good.locator(".score")).to_have_text(f"{answer['results'][0]['score']:.2f}")
    expect(good.locator(".file")).to_have_text(name)
    expect(bad.locator(".alarm")).to_contain_text("not a picture")


def test_a_dropped_folder_is_called_one(page, client, jpegs, tmp_path):
    (tmp_path / "a.jpg").write_bytes(jpegs[0])
    page.goto(str(client.base_url))
    mouse = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(tmp_path / "a.jpg"), str(tmp_path)], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        mouse.send("Input.dispatchDragEvent", {"type": step, "x": 600, "y": 250, "data": data})
    expect(page.locator(".alarm")).to_contain_text("This is a folder")
    expect(page.locator(".result").last).to_contain_text("percentile")


def test_the_api_docs_work_with_no_other_host(page, client, jpegs):
    page.goto(f"{client.base_url}/docs")
    page.get_by_text("/v1/score").click()
    page.get_by_role("button", name="Try it out").click()
    if not page.locator("input[type=file]").count():
        page.get_by_role("button", name=re.compile("Add .*item")).click()
    upload = {"name": "a.jpg", "mimeType": "image/jpeg", "buffer": jpegs[0]}
    page.locator("input[type=file]").first.set_input_files(upload)
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"error": null')
