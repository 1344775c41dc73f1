"""Measures `sightly serve` on loopback: its rate against the command's, and a long mixed run.

    python benchmarks/server.py PHOTOS [--model NAME|DIR] [--pictures 400] [--requests 5000]

Rate: 16 clients upload one picture a request. The command's rate is taken between its first and
its last row, so neither side counts its start. The clients share the machine with the server.
Long run: a tenth of the requests are bad, in eight ways. Memory is read from /proc (Linux).
"""

import argparse
import csv
import http.client
import json
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from sightly.sources.walk import find_pictures

SIGHTLY = [sys.executable, "-m", "sightly"]
CLIENTS = 16
BOUNDARY = "0b6f1c52e7d94a38"


def form(content, disposition='name="files"; filename="a"'):
    head = f"--{BOUNDARY}\r\nContent-Disposition: form-data; {disposition}\r\n\r\n"
    return head.encode() + content + f"\r\n--{BOUNDARY}--\r\n".encode()


def bad_bodies(picture):
    return [
        form(picture[: len(picture) // 2]),
        form(b""),
        form(b"<html>not a picture</html>"),
        form(picture[:20] + bytes(5000)),
        form(picture, 'name="other"; filename="a"'),
        form(b"photo.jpg", 'name="files"'),
        form(picture)[:-30],
        picture,
    ]


class Clients:
    def __init__(self, port):
        self.port, self.local, self.pool = port, threading.local(), ThreadPoolExecutor(CLIENTS)

    def post(self, body):
        """The status, and the score if there is one."""
        if not hasattr(self.local, "connection"):
            self.local.connection = http.client.HTTPConnection("127.0.0.1", self.port)
        headers = {"Content-Type": f"multipart/form-data; boundary={BOUNDARY}"}
        self.local.connection.request("POST", "/v1/score", body, headers)
        response = self.local.connection.getresponse()
        answer = response.read()
        score = json.loads(answer)["results"][0]["score"] if response.status == 200 else None
        return response.status, score


def run_command(paths, model):
    command = [*SIGHTLY, "score", *paths, "--model", model]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        next(run.stdout)
        rows = [(time.perf_counter(), line.decode()) for line in run.stdout]
    scores = [row[1] for row in csv.reader(line for _, line in rows)]
    return (len(rows) - 1) / (rows[-1][0] - rows[0][0]), [float(s) if s else None for s in scores]


def resident_megabytes(pid):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("--model", default="default")
    parser.add_argument("--pictures", type=int, default=400)
    parser.add_argument("--requests", type=int, default=5000, help="0 skips the long run")
    options = parser.parse_args()
    paths = list(islice(find_pictures([options.photos]), options.pictures))
    good = [form(Path(path).read_bytes()) for path in paths]
    bad = bad_bodies(Path(paths[0]).read_bytes())
    command_rate, command_scores = run_command(paths, options.model)

    serve = [*SIGHTLY, "serve", "--port", "0", "--model", options.model]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = next(m[1] for line in server.stderr if (m := re.search(r"\.1:(\d+)", line)))
            threading.Thread(target=sys.stderr.writelines, args=[server.stderr]).start()
            clients = Clients(int(port))
            list(clients.pool.map(clients.post, good[:CLIENTS]))
            start = time.perf_counter()
            scores = [score for _, score in clients.pool.map(clients.post, good)]
            rate = len(good) / (time.perf_counter() - start)
            same = sum(ours == theirs for ours, theirs in zip(scores, command_scores, strict=True))
            print(f"command  {command_rate:7.1f} pictures/s")
            print(f"server   {rate:7.1f} pictures/s, {rate / command_rate:.0%} of the command")
            print(f"{same} of {len(good)} scores equal the command's", flush=True)

            bodies = (
                bad[n // 10 % len(bad)] if n % 10 == 9 else good[n % len(good)]
                for n in range(options.requests)
            )
            outcomes = Counter()
            for done, (status, score) in enumerate(clients.pool.map(clients.post, bodies), 1):
                outcomes["failed row" if status == 200 and score is None else status] += 1
                if done % max(1, options.requests // 10) == 0:
                    memory = resident_megabytes(server.pid)
                    print(f"{done:6} requests {memory:7.1f} MB  {dict(outcomes)}", flush=True)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
