"""Star ratings in XMP: where a picture's are kept, and whose they are."""

import mmap
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lxml import etree
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin

from sightly.errors import SightlyError
from sightly.images.formats import HEAD_BYTES, format_of

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
XMP = "http://ns.adobe.com/xap/1.0/"
SIGHTLY = "urn:sightly:xmp:1/"
RATING = f"{{{XMP}}}Rating"
WRITTEN_RATING = f"{{{SIGHTLY}}}WrittenRating"
# How Lightroom, Bridge and digiKam flag a rejected picture, whatever its stars.
REJECTION_FLAGS = {
    "{http://ns.adobe.com/xmp/1.0/DynamicMedia/}pick": "-1",
    "{http://ns.adobe.com/xmp/1.0/DynamicMedia/}good": "false",
    "{http://www.digikam.org/ns/1.0/}PickLabel": "1",
}

REJECTED = -1
MAX_XMP_BYTES = 64 << 20
_EXIF_BYTES = 1 << 20
_EMPTY_XMP = f"""<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="{RDF}">
 </rdf:RDF>
</x:xmpmeta>
<?xpacket end="w"?>""".encode()


@dataclass(frozen=True, slots=True)
class Rating:
    stars: int = 0  # 1 to 5, 0 for unrated, or REJECTED
    written: int | None = None  # what Sightly wrote here; if `stars` differs, a person changed it


def read_user_rating(picture: Path) -> int | None:
    """The stars that a person gave `picture`, 1 to 5, or REJECTED.

    None if it is unrated or Sightly wrote its stars. Raises SightlyError for a broken sidecar.
    """
    sidecars = sorted(existing_sidecars(picture), key=lambda path: -path.stat().st_mtime_ns)
    ratings = [rating_in(read_sidecar(path)) for path in sidecars]
    # Photo managers copy a rating from one sidecar to the other, and leave the mark behind.
    not_by_hand = {0, *(rating.written for rating in ratings)}
    if stars := next((rating.stars for rating in ratings if rating.stars not in not_by_hand), None):
        return stars
    embedded = embedded_rating(picture)
    return None if embedded.stars in (0, embedded.written) else embedded.stars


def full_name_sidecar(picture: Path) -> Path:
    """IMG_1.CR2.xmp, as darktable and digiKam name it."""
    return _as_spelled_on_disk(picture.with_name(picture.name + ".xmp"))


def base_name_sidecar(picture: Path) -> Path:
    """IMG_1.xmp, as Lightroom names it."""
    return _as_spelled_on_disk(picture.with_suffix(".xmp"))


def existing_sidecars(picture: Path) -> list[Path]:
    names = dict.fromkeys((full_name_sidecar(picture), base_name_sidecar(picture)))
    return [path for path in names if os.path.lexists(path)]


def read_sidecar(path: Path) -> etree._Element:
    """The root element of a sidecar."""
    if not path.is_file() or path.stat().st_size > MAX_XMP_BYTES:
        raise SightlyError(f"{path} is no XMP file of at most {MAX_XMP_BYTES >> 20} MB")
    try:
        root = _parse(path.read_bytes() or _EMPTY_XMP)
    except etree.XMLSyntaxError as error:
        raise SightlyError(f"{path} is not valid XMP: {error.msg}") from error
    if next(root.iter(f"{{{RDF}}}RDF"), None) is None:
        raise SightlyError(f"{path} is not valid XMP: it has no rdf:RDF element")
    return root


def empty_sidecar() -> etree._Element:
    return _parse(_EMPTY_XMP)


def descriptions(root: etree._Element) -> list[etree._Element]:
    """The elements that describe the picture itself, not a part of its history."""
    return [element for rdf in root.iter(f"{{{RDF}}}RDF") for element in rdf.iterchildren("{*}*")]


def rating_in(root: etree._Element) -> Rating:
    rejected = any(
        (description.get(flag) or description.findtext(flag) or "").strip().lower() == value
        for description in descriptions(root)
        for flag, value in REJECTION_FLAGS.items()
    )
    return Rating(REJECTED if rejected else _stars(root, RATING) or 0, _stars(root, WRITTEN_RATING))


def embedded_rating(picture: Path) -> Rating:
    """The rating inside the picture's own file, as cameras, Windows and Lightroom put it there."""
    try:
        packet, exif_stars = _embedded_metadata(picture)
        rating = rating_in(_parse(packet, recover=True)) if packet else Rating()
    except Exception:  # A picture that cannot be read has its cause named when it is decoded.
        return Rating()
    return Rating(exif_stars) if rating == Rating() and exif_stars in range(1, 6) else rating


def _embedded_metadata(picture: Path) -> tuple[bytes, int]:
    if not picture.is_file():
        return b"", 0
    with picture.open("rb") as file:
        kind = format_of(file.read(HEAD_BYTES))
        file.seek(0)
        if kind == "JPEG":
            jpeg = JpegImagePlugin.JpegImageFile(file)
            return _packet(jpeg.info.get("xmp", b"")), jpeg.getexif().get(ExifTags.Base.Rating, 0)
        packet = b""
        if kind == "PNG":  # it alone may compress XMP
            packet = PngImagePlugin.PngImageFile(file).info.get("xmp", b"")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return _packet(packet or content), _exif_stars(content, kind)


def _exif_stars(content: mmap.mmap, kind: str | None) -> int:
    """EXIF is laid out as TIFF is, in every format that holds it."""
    exif = Image.Exif()
    with suppress(Exception):  # faulty EXIF must not hide the XMP
        if kind == "TIFF":
            content.seek(0)
            exif.load_from_fp(content)  # type: ignore[arg-type]
        elif content[:4] in (b"IIRO", b"IIRS", b"IIU\0"):  # Olympus and Panasonic change the mark
            exif.load(b"II*\0" + content[4:_EXIF_BYTES])
        else:
            starts = map(content.find, (b"II*\0\x08\0\0\0", b"MM\0*\0\0\0\x08"))
            start = min((place for place in starts if place >= 0), default=len(content))
            exif.load(content[start : start + _EXIF_BYTES])
        return int(exif.get(ExifTags.Base.Rating, 0))
    return 0


def _packet(content: bytes | mmap.mmap) -> bytes:
    # XMP is made to be found by scanning, in formats that the reader knows nothing of.
    start = content.find(b"<rdf:RDF")
    end = content.find(b"</rdf:RDF>", start, start + MAX_XMP_BYTES) if start >= 0 else -1
    return content[start:end] + b"</rdf:RDF>" if end >= 0 else b""


def _parse(xml: bytes, recover: bool = False) -> etree._Element:
    # Lightroom keeps masks and look-up tables in attributes of many megabytes.
    parser = etree.XMLParser(
        resolve_entities=False, huge_tree=True, strip_cdata=False, recover=recover
    )
    return etree.fromstring(xml, parser)


def _stars(root: etree._Element, name: str) -> int | None:
    for description in descriptions(root):
        text = description.get(name) or description.findtext(name) or ""
        if re.fullmatch(r"\s*[+-]?\d{1,3}(\.\d*)?\s*", text) and (value := float(text)):
            return REJECTED if value < 0 else min(5, max(1, int(value + 0.5)))
    return None


def _as_spelled_on_disk(sidecar: Path) -> Path:
    capitals = sidecar.with_suffix(".XMP")
    return capitals if not os.path.lexists(sidecar) and os.path.lexists(capitals) else sidecar
