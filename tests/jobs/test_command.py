import csv
import io
import json
import os
import pty
import re
import select
from contextlib import suppress
from pathlib import Path


def test_a_pipe_gets_csv_and_heavy_libraries_stay_unloaded(bench):
    bench.photos(1)
    status, out, err = bench.command("photos", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    (row,) = csv.DictReader(io.StringIO(out.decode()))
    assert status == 0
    assert ",".join(row) == "path,score,std,percentile,quality,error,digest,width,height,key"
    assert float(row["score"]) == bench.expected(0)
    imported = set(re.findall(r"\| +(\w+)$", err, re.MULTILINE))
    assert "numpy" in imported
    assert imported.isdisjoint({"pyarrow", "fsspec", "rich", "ray", "torch"})


def test_a_list_with_a_bad_file_ends_with_status_1(bench):
    bench.put("a\nb.jpg", 1)
    status, out, err = bench.command("-", "--format", "jsonl", stdin=b"gone.jpg\0a\nb.jpg\0")
    gone, scored = map(json.loads, out.splitlines())
    assert status == 1
    assert gone["score"] is None
    assert gone["error"]
    assert (scored["path"], scored["score"]) == ("a\nb.jpg", bench.expected(1))
    assert "1 scored, 1 failed" in err


def test_a_run_that_cannot_start_ends_with_status_2(bench):
    assert bench.command("typo") == (2, b"", "sightly: typo: no such file or folder\n")


def test_a_closed_pipe_ends_the_run_quietly(bench):
    bench.photos(1)
    process = bench.start("photos")
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_terminal_gets_a_table_and_a_bar(bench):
    photos = [bench.put("\x1b[31m[red].jpg", 0), *bench.photos(2)]
    Path(photos[2]).write_bytes(b"")
    screen, terminal = pty.openpty()
    process = bench.start("-", stdout=terminal, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    process.stdin.write("\n".join(photos).encode() + b"\n")
    process.stdin.flush()
    shown = b""
    while b"/s" not in shown:
        shown += os.read(screen, 4096)
    process.stdin.close()
    with suppress(OSError):
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    text = shown.decode()
    assert re.search(r"score +std +percentile +quality +path", text)
    assert re.search(r"\d\.\d\d +\d\.\d\d +\d+ +\d+\.\d\d  \\x1b\[31m\[red\]\.jpg", text)
    assert f"-  {photos[2]}  (empty file)" in text
    assert process.wait() == 1


def test_a_row_does_not_wait_for_the_next_path(bench):
    photos = bench.photos(6)
    process = bench.start("-", "--format", "jsonl", "--threads", "1", bufsize=0)
    for seed, photo in enumerate(photos):
        process.stdin.write(f"{photo}\n".encode())
        bench.wait_for(lambda: select.select([process.stdout], [], [], 0)[0])
        row = json.loads(process.stdout.readline())
        assert (row["path"], row["score"]) == (photo, bench.expected(seed))
    process.stdin.close()
    assert (process.stdout.read(), process.wait()) == (b"", 0)
