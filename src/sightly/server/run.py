"""Starts uvicorn, and a browser."""

import logging
import socket
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI

from sightly.errors import SightlyError

# FastAPI would otherwise export traces wherever the environment's variables point.
NO_TELEMETRY: Any = {"auto_configure": False, "tracing": False, "metrics": False, "logs": False}


def bind(host: str, port: int) -> socket.socket:
    """Done before the model loads, so that a port in use is reported at once."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # asyncio switches Nagle's 40 ms delay off only on sockets that name their protocol.
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise SightlyError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    return listener


def listen(listener: socket.socket) -> str:
    """Start to take connections, and give the address for them."""
    listener.listen()
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def opened_in_browser(address: str) -> Iterator[None]:
    """By way of a private file: other users can read the command line that starts a browser."""
    with tempfile.TemporaryDirectory(prefix="sightly-") as folder:
        file = Path(folder, "open.html")
        file.write_text(f'<meta http-equiv="refresh" content="0; url={address}">')
        threading.Thread(target=webbrowser.open, args=[file.as_uri()], daemon=True).start()
        yield


def run(app: FastAPI, listener: socket.socket) -> None:
    """Serve until interrupted; requests in progress are finished first."""
    # A broken upload is explained in its answer, and is not to fill the log.
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=30)
    uvicorn.Server(config).run([listener])
