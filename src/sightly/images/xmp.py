"""Stars and flags in XMP: where a picture's are kept, and whose they are."""

import mmap
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

from lxml import etree
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin

from sightly.errors import SightlyError
from sightly.images.formats import HEAD_BYTES, format_of

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
XMP = "http://ns.adobe.com/xap/1.0/"
SIGHTLY = "urn:sightly:xmp:1/"
RATING = f"{{{XMP}}}Rating"
WRITTEN_RATING = f"{{{SIGHTLY}}}WrittenRating"
DECIDED = f"{{{SIGHTLY}}}Decided"
DYNAMIC_MEDIA = "http://ns.adobe.com/xmp/1.0/DynamicMedia/"
DIGIKAM = "http://www.digikam.org/ns/1.0/"

Flag = Literal["none", "pick", "reject"]
# How Lightroom, Bridge and digiKam flag a picture, whatever its stars.
FLAGS: dict[str, dict[Flag, str]] = {
    f"{{{DYNAMIC_MEDIA}}}pick": {"pick": "1", "reject": "-1"},
    f"{{{DYNAMIC_MEDIA}}}good": {"pick": "True", "reject": "False"},
    f"{{{DIGIKAM}}}PickLabel": {"pick": "3", "reject": "1"},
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
    is_picked: bool = False
    is_final: bool = False  # made on the culling page: it overrules what is inside the picture


class Decision(NamedTuple):
    """What a person made of a picture."""

    flag: Flag = "none"
    stars: int = 0


def read_decision(*pictures: Path) -> Decision:
    """A person's flag and stars for the files of one shot. Sightly's own stars do not count.

    Raises SightlyError for a broken sidecar.
    """
    sidecars = dict.fromkeys(path for picture in pictures for path in existing_sidecars(picture))
    newest_first = sorted(sidecars, key=lambda path: -path.stat().st_mtime_ns)
    ratings = [rating_in(read_sidecar(path)) for path in newest_first]
    # Photo managers copy a rating from one sidecar to the other, and leave the mark behind.
    not_by_hand = {0, *(rating.written for rating in ratings)}
    given = [rating.stars for rating in ratings if rating.stars not in not_by_hand]
    if not given and not any(rating.is_final for rating in ratings):
        embedded = [embedded_rating(picture) for picture in pictures]
        given = [rating.stars for rating in embedded if rating.stars not in (0, rating.written)]
        ratings += embedded
    stars = given[0] if given else 0
    if stars == REJECTED:
        return Decision("reject")
    return Decision("pick" if any(rating.is_picked for rating in ratings) else "none", stars)


def read_user_rating(picture: Path) -> int | None:
    """The stars that a person gave `picture`, 1 to 5, or REJECTED, or None."""
    flag, stars = read_decision(picture)
    return REJECTED if flag == "reject" else stars or None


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
        root = parse(path.read_bytes() or _EMPTY_XMP)
    except etree.XMLSyntaxError as error:
        raise SightlyError(f"{path} is not valid XMP: {error.msg}") from error
    if next(root.iter(f"{{{RDF}}}RDF"), None) is None:
        raise SightlyError(f"{path} is not valid XMP: it has no rdf:RDF element")
    return root


def empty_sidecar() -> etree._Element:
    return parse(_EMPTY_XMP)


def descriptions(root: etree._Element) -> list[etree._Element]:
    """The elements that describe the picture itself, not a part of its history."""
    return [element for rdf in root.iter(f"{{{RDF}}}RDF") for element in rdf.iterchildren("{*}*")]


def rating_in(root: etree._Element) -> Rating:
    flags = {
        flag
        for name, values in FLAGS.items()
        for flag, value in values.items()
        if value.lower() in _texts(root, name)
    }
    stars = REJECTED if "reject" in flags else _stars(root, RATING) or 0
    return Rating(
        stars, _stars(root, WRITTEN_RATING), "pick" in flags, "true" in _texts(root, DECIDED)
    )


def embedded_rating(picture: Path) -> Rating:
    """The rating inside the picture's own file, as cameras, Windows and Lightroom put it there."""
    try:
        packet, exif_stars = _embedded_metadata(picture)
        rating = rating_in(parse(packet, recover=True)) if packet else Rating()
    except Exception:  # A picture that cannot be read has its cause named when it is decoded.
        return Rating()
    is_unrated = not rating.stars and not rating.written
    return replace(rating, stars=exif_stars) if is_unrated and exif_stars in range(1, 6) else rating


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
            # A card of RAWs is too large to search through, and has its metadata at the ends.
            is_large = kind in ("RAW", "TIFF") and len(content) > 4 * _EXIF_BYTES
            searched = content[:_EXIF_BYTES] + content[-_EXIF_BYTES:] if is_large else content
            tags = _tags(file, searched, kind)
            tagged = tags.get(ExifTags.Base.XMLPacket)
            packet = packet or (tagged if isinstance(tagged, bytes) else b"")
            return _packet(packet or searched), tags.get(ExifTags.Base.Rating) or 0


def _tags(file: BinaryIO, content: bytes | mmap.mmap, kind: str | None) -> dict[int, Any]:
    """EXIF is laid out as TIFF is, in every format that holds it."""
    exif = Image.Exif()
    with suppress(Exception):  # faulty EXIF must not hide the XMP
        if kind == "TIFF":
            exif.load_from_fp(file)
        elif content[:4] in (b"IIRO", b"IIRS", b"IIU\0"):  # Olympus and Panasonic change the mark
            exif.load(b"II*\0" + content[4:_EXIF_BYTES])
        else:
            starts = map(content.find, (b"II*\0\x08\0\0\0", b"MM\0*\0\0\0\x08"))
            start = min((place for place in starts if place >= 0), default=len(content))
            exif.load(content[start : start + _EXIF_BYTES])
        return {tag: exif.get(tag) for tag in (ExifTags.Base.Rating, ExifTags.Base.XMLPacket)}
    return {}


def _packet(content: bytes | mmap.mmap) -> bytes:
    # XMP is made to be found by scanning, in formats that the reader knows nothing of.
    start = content.find(b"<rdf:RDF")
    end = content.find(b"</rdf:RDF>", start, start + MAX_XMP_BYTES) if start >= 0 else -1
    return content[start:end] + b"</rdf:RDF>" if end >= 0 else b""


def parse(xml: bytes, recover: bool = False) -> etree._Element:
    # Lightroom keeps masks and look-up tables in attributes of many megabytes.
    parser = etree.XMLParser(
        resolve_entities=False, huge_tree=True, strip_cdata=False, recover=recover
    )
    return etree.fromstring(xml, parser)


def _texts(root: etree._Element, name: str) -> list[str]:
    texts = (each.get(name) or each.findtext(name) or "" for each in descriptions(root))
    return [text.strip().lower() for text in texts]


def _stars(root: etree._Element, name: str) -> int | None:
    for text in _texts(root, name):
        if re.fullmatch(r"[+-]?\d{1,3}(\.\d*)?", text) and (value := float(text)):
            return REJECTED if value < 0 else min(5, max(1, int(value + 0.5)))
    return None


def _as_spelled_on_disk(sidecar: Path) -> Path:
    capitals = sidecar.with_suffix(".XMP")
    return capitals if not os.path.lexists(sidecar) and os.path.lexists(capitals) else sidecar
