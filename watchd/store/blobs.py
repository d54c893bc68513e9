"""Brings stored sources and outputs back into the cache."""

from collections.abc import Sequence

from watchd.builds.caches import source_blobs
from watchd.records.builds import Golden, Source
from watchd.store.database import Store


def blobs_of(store: Store, sources: Sequence[Source]) -> set[str]:
    """The blobs that stored sources are made of. Only their lists of files come into the cache."""
    distinct = {(source.digest, source.lock): source for source in sources}.values()
    store.fetch_blobs({source.digest for source in distinct})
    present = [source for source in distinct if (store.project.blobs / source.digest).exists()]
    return {digest for source in present for digest in source_blobs(store.project, source)}


def fetch_sources(store: Store, sources: Sequence[Source]) -> None:
    store.fetch_blobs(blobs_of(store, sources))


def fetch_goldens(store: Store, goldens: Sequence[Golden]) -> None:
    fetch_sources(store, [golden.build.source for golden in goldens])
    outputs = [golden.capture.output for golden in goldens if golden.capture.output]
    store.fetch_blobs({array.digest for output in outputs for array in output.arrays})
