"""Brings stored sources and outputs back into the cache."""

from collections.abc import Sequence

from watchd.builds.caches import source_blobs
from watchd.records.builds import Golden, Source
from watchd.store.database import Store


def fetch_sources(store: Store, sources: Sequence[Source]) -> set[str]:
    """Brings stored sources into the cache, and returns their blobs."""
    distinct = {(source.digest, source.lock): source for source in sources}.values()
    store.fetch_blobs({source.digest for source in distinct})
    present = [source for source in distinct if (store.project.blobs / source.digest).exists()]
    blobs = {digest for source in present for digest in source_blobs(store.project, source)}
    store.fetch_blobs(blobs)
    return blobs


def fetch_goldens(store: Store, goldens: Sequence[Golden]) -> None:
    fetch_sources(store, [golden.build.source for golden in goldens])
    store.fetch_blobs(
        {array.digest for golden in goldens if golden.capture.output for array in golden.capture.output.arrays}
    )
