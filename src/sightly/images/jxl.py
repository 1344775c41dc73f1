"""JPEG XL."""

import io
from typing import BinaryIO

from sightly.images.boxes import boxes
from sightly.images.deep import open_deep
from sightly.images.limits import MEMORY, count_pixels
from sightly.images.samples import stored_of_array
from sightly.images.stored import Stored

_SIGNATURE = b"\xff\x0a"
_SHORTEST_FILE = 128  # that OpenImageIO recognises
_CODESTREAM_OFFSETS = {b"jxlc": 0, b"jxlp": 4}  # whole, or in numbered parts
_ASPECT_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))


def read_jxl(file: BinaryIO, size: int) -> Stored:
    # Opening the file already decodes it, and turns it upright.
    MEMORY.claim(size + 16 * count_pixels(_stated_size(_codestream_head(file, size))))
    if size < _SHORTEST_FILE:
        file.seek(0)
        file = io.BytesIO(file.read().ljust(_SHORTEST_FILE, b"\0"))
    with open_deep(file, "jxl") as deep:
        spec = deep.spec
        colours = 3 if spec.nchannels >= 3 else 1
        samples = deep.samples(colours, colours if spec.nchannels > colours else None)
        icc = spec.getattribute("ICCProfile")
    return stored_of_array(samples, None if icc is None else icc.tobytes())


def _codestream_head(file: BinaryIO, size: int) -> bytes:
    if (head := file.read(12)).startswith(_SIGNATURE):
        return head
    head = b""
    for name, start, end in boxes(file, size):
        if name in _CODESTREAM_OFFSETS and len(head) < 12:
            file.seek(start + _CODESTREAM_OFFSETS[name])
            head += file.read(min(12, max(0, end - file.tell())))
    if not head.startswith(_SIGNATURE):
        raise EOFError
    return head


def _stated_size(head: bytes) -> tuple[int, int]:
    """The SizeHeader of ISO 18181-1."""
    bits = int.from_bytes(head[2:], "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << count)
        return value

    def side() -> int:
        return 8 * (take(5) + 1) if is_small else take((9, 13, 18, 30)[take(2)]) + 1

    is_small = take(1)
    height = side()
    if ratio := take(3):
        across, down = _ASPECT_RATIOS[ratio - 1]
        return height * across // down, height
    return side(), height
