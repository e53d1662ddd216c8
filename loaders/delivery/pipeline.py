"""The stages between a dealer and a batch, put together."""

import logging
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from audiolake.loaders.delivery import padding, workers
from audiolake.loaders.delivery.decode import Decoding
from audiolake.loaders.delivery.form import Form
from audiolake.loaders.delivery.gather import Gatherer, Job
from audiolake.loaders.delivery.readahead import ReadAhead
from audiolake.loaders.examples import UNKNOWN_RATE, first_rate
from audiolake.loaders.planner.dealer import Dealer, Place
from audiolake.loaders.planner.mixture import Mixture, is_remote
from audiolake.store.cache import audio_cache

logger = logging.getLogger("audiolake")


@dataclass(frozen=True)
class Machinery:
    """How the work is done. None of it changes a batch."""

    num_workers: int
    workers: str
    prefetch: int
    pin_memory: bool
    disk_cache: int | None


class Pipeline:
    def __init__(self, mixture: Mixture, schema: pa.Schema, form: Form, machinery: Machinery) -> None:
        self.mixture, self.schema, self.form, self.machinery = mixture, schema, form, machinery
        self.gatherer = Gatherer(mixture, schema)

    def batches(self, dealer: Dealer, place: Place, rank: int) -> workers.Stream:
        """Yield ((batch, reasons for skipped rows), place after it) for the rest of the epoch."""
        self._measure_rates()
        machinery = self.machinery
        decode: Any = Decoding(self.form, self.schema)
        pin = padding.pinning() if machinery.pin_memory else None
        if machinery.pin_memory and pin is None:
            logger.warning("pin_memory has no effect, since there is no GPU.")
        threaded = machinery.workers == "threads" or not machinery.num_workers
        work = (lambda job: pin(decode(job))) if pin and threaded else decode
        jobs = self._jobs(dealer, place, rank, threaded)
        for result, after in workers.run(
            work, jobs, machinery.num_workers, machinery.workers, machinery.prefetch
        ):
            yield (pin(result) if pin and not threaded else result), after

    def _jobs(self, dealer: Dealer, place: Place, rank: int, threaded: bool) -> Generator[Job, None, None]:
        chunks, by_blocks = self.gatherer.chunks(dealer, place, rank), dealer.windows.by_blocks
        if self.form.rates and (by_blocks or any(map(is_remote, self.mixture.sources))):
            cache = audio_cache(self.machinery.disk_cache) if self.machinery.disk_cache else None
            yield from ReadAhead(self.form, cache, by_blocks=by_blocks, segments=threaded).attach(chunks)
        else:
            for chunk in chunks:
                yield from chunk

    def _measure_rates(self) -> None:
        """Take a rate that no manifest states from the first clip that has one."""
        selections = [source.selection for source in self.mixture.sources]
        rates = {
            name: first_rate(selections, name) if rate == UNKNOWN_RATE else rate
            for name, rate in self.form.rates.items()
        }
        self.form = replace(self.form, rates=rates)
