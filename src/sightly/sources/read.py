"""From an input of any kind to its samples, in one pass."""

from collections.abc import Callable, Generator, Iterator

from sightly.errors import SightlyError
from sightly.names import is_url
from sightly.sources.inputs import Columns, Input, Kind
from sightly.sources.sample import Sample
from sightly.sources.storage import cause_of, fetch
from sightly.sources.tables import table_samples
from sightly.sources.tars import tar_samples


def _picture(input: Input, columns: Columns, skip: int, beside: bool) -> Iterator[Sample]:
    yield Sample(fetch(input.place) if is_url(input.place) else input.place)


_READERS: dict[Kind, Callable[[Input, Columns, int, bool], Iterator[Sample]]] = {
    "picture": _picture,
    "tar": tar_samples,
    "parquet": table_samples,
    "arrow": table_samples,
}


def read_samples(
    input: Input, columns: Columns, skip: int = 0, *, beside: bool = False
) -> Generator[Sample, None, None]:
    """Each picture of `input` after the first `skip`; with `beside`, its captions too.

    Raises:
        SightlyError: A shard is damaged from here on, or out of reach.
    """
    try:
        yield from _READERS[input.kind](input, columns, skip, beside)
    except Exception as error:  # each store and decompressor has errors of its own
        raise SightlyError(cause_of(error)) from error
