"""The rows that are kept of one shard, and whether a sample is one of them."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sightly.errors import ImageError
from sightly.images.digest import picture_digest
from sightly.scores.pictures import Pictures
from sightly.scores.read import pictures_of
from sightly.sources.inputs import Input, local_stamp

Scores = dict[str, Any]


def score_columns(rows: pa.Table) -> list[str]:
    return [field.name for field in rows.schema if pa.types.is_floating(field.type)]


class KeptSamples:
    def __init__(self, shard: Input, rows: pa.Table, pictures: Pictures) -> None:
        """`rows` are all those of `shard`, with a column `kept`."""
        kept = rows.filter(rows["kept"])
        self.columns = score_columns(rows)
        self.waiting: dict[str, list[tuple[str | None, Scores]]] = {}
        wanted, start = pictures_of(kept), len(shard.name) + 1
        for picture, scores in zip(wanted, kept.select(self.columns).to_pylist(), strict=True):
            self.waiting.setdefault(picture.path[start:], []).append((picture.digest, scores))
        self._unchanged = pictures.is_unchanged(wanted[0], local_stamp(shard.place, shard.kind))
        if pc.count_distinct(rows["path"]).as_py() < len(rows):
            self._unchanged = False  # a name stands twice, so only the content tells
        self.written = 0

    def take(self, member: str | None, content: bytes | str | ImageError) -> Scores | None:
        """The scores of this sample, if it is kept and is the picture that was scored."""
        rows = self.waiting.get(member or "")
        if not rows or isinstance(content, ImageError):
            return None
        digest = None if self._unchanged else picture_digest(content)
        for place, (scored, scores) in enumerate(rows):
            if self._unchanged or scored in (None, digest):
                del rows[place]
                self.written += 1
                return scores
        return None

    def missing(self) -> list[str]:
        return [name for name, rows in self.waiting.items() for _ in rows]
