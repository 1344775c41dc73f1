"""Camera RAW: the camera's own preview where it is large enough, else a quick development."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, BinaryIO

from sightly.errors import ImageError, install_hint
from sightly.forks import on_new_thread
from sightly.images.jpeg import read_jpeg
from sightly.images.limits import MEMORY, count_pixels
from sightly.images.samples import stored_of_array
from sightly.images.stored import Stored

if TYPE_CHECKING:
    from rawpy import RawPy

MIN_PREVIEW_SIDE = 480
_ORIENTATION_OF_FLIP = (1, 2, 4, 3, 5, 8, 6, 7)  # LibRaw's numbering to EXIF's


def read_raw(
    file: BinaryIO, file_size: int, min_side: int | None, looks_cut: bool = False
) -> Stored:
    try:
        import rawpy
    except ImportError as error:
        raise ImageError(f"camera RAW needs rawpy; {install_hint('raw')}") from error

    with rawpy.RawPy() as raw:
        try:
            # Given a name, LibRaw reads the preview alone, a tenth of the file. It takes UTF-8.
            name = getattr(file, "name", None)
            if isinstance(name, str) and name.isprintable():
                raw.open_file(name)
            else:
                MEMORY.claim(file_size)
                file.seek(0)
                raw.open_buffer(file)
            if looks_cut:  # A preview may outlive the cut. LibRaw raises if the rest did not.
                on_new_thread(raw.unpack)
            return _preview(raw, min_side) or _develop(raw, min_side)
        except rawpy.LibRawFileUnsupportedError as error:
            raise ImageError("damaged RAW, or from a camera that LibRaw does not know") from error
        except rawpy.LibRawError as error:
            raise ImageError("truncated or damaged RAW: LibRaw cannot read its data") from error


def _preview(raw: "RawPy", min_side: int | None) -> Stored | None:
    wanted = max(min_side or 0, MIN_PREVIEW_SIDE)
    # A preview may be missing, broken, or in a format that rawpy does not hand over, as H.265 is.
    with suppress(Exception):
        thumbnail = raw.extract_thumb().data
        if isinstance(thumbnail, bytes):
            preview = read_jpeg(thumbnail, min_side and wanted)
        else:
            preview = stored_of_array(thumbnail)
        if min(preview.image.size) >= wanted:
            sizes = raw.sizes
            # The RAW's orientation counts, not its preview's. A few cameras turn the preview.
            is_turned = preview.image.height > preview.image.width and sizes.width > sizes.height
            flip = 0 if is_turned and sizes.flip & 4 else sizes.flip
            full_size = (sizes.height, sizes.width) if is_turned else (sizes.width, sizes.height)
            return replace(preview, orientation=_ORIENTATION_OF_FLIP[flip & 7], full_size=full_size)
    return None


def _develop(raw: "RawPy", min_side: int | None) -> Stored:
    size = raw.sizes.width, raw.sizes.height
    MEMORY.claim(16 * count_pixels(size))
    halve = min_side is not None and min(size) // 2 >= min_side
    full_size = size[::-1] if raw.sizes.flip & 4 else size
    # LibRaw turns the picture upright. Its default curve is BT.709's; this one is sRGB's.
    upright = on_new_thread(
        lambda: raw.postprocess(half_size=halve, use_camera_wb=True, gamma=(2.4, 12.92))
    )
    return replace(stored_of_array(upright), full_size=full_size)
