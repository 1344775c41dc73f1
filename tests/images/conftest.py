import io
import struct
import zlib

import numpy as np
import OpenImageIO
import pytest
import tifffile
from PIL import Image


@pytest.fixture(scope="session")
def photo():
    """Makes a picture with detail at every scale, as a photograph has."""

    def make(width=96, height=64, seed=0):
        random = np.random.default_rng(seed)
        picture = Image.new("RGB", (width, height))
        for layer, side in enumerate((3, 9, 27, 81, 243), start=1):
            noise = Image.fromarray(random.integers(0, 256, (side, side, 3), dtype=np.uint8))
            noise = noise.resize(picture.size, Image.Resampling.BICUBIC)
            picture = Image.blend(picture, noise, 1 / layer**1.3)
        return picture

    return make


@pytest.fixture(scope="session")
def encoded():
    def encode(image, kind, **options):
        file = io.BytesIO()
        image.save(file, kind, **options)
        return file.getvalue()

    return encode


@pytest.fixture(scope="session")
def tiff_of():
    def write(samples, **options):
        file = io.BytesIO()
        tifffile.imwrite(file, samples, **options)
        return file.getvalue()

    return write


@pytest.fixture(scope="session")
def png_of():
    """Writes 8- or 16-bit RGB(A) without Pillow, with further (name, content) chunks."""

    def chunk(name, content, checksum=None):
        checksum = zlib.crc32(name + content) if checksum is None else checksum
        return len(content).to_bytes(4) + name + content + checksum.to_bytes(4)

    def write(samples, *before, after=()):
        height, width, channels = samples.shape
        header = struct.pack(">IIBB3x", width, height, 8 * samples.itemsize, 4 * channels - 10)
        rows = samples.astype(samples.dtype.newbyteorder(">"))
        data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
        chunks = [(b"IHDR", header), *before, (b"IDAT", data), *after, (b"IEND", b"")]
        return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*parts) for parts in chunks)

    return write


@pytest.fixture
def written(tmp_path):
    """Writes the formats that Pillow does not."""

    def write(samples, suffix, **attributes):
        height, width, channels = samples.shape
        spec = OpenImageIO.ImageSpec(width, height, channels, samples.dtype.name.removesuffix("32"))
        for name, value in {"oiio:UnassociatedAlpha": 1, **attributes}.items():
            if isinstance(value, bytes):
                spec.attribute(name, f"uint8[{len(value)}]", np.frombuffer(value, np.uint8))
            else:
                spec.attribute(name, value)
        path = tmp_path / f"written.{suffix}"
        writer = OpenImageIO.ImageOutput.create(str(path))
        assert writer.open(str(path), spec) and writer.write_image(samples)
        writer.close()
        return path.read_bytes()

    return write
