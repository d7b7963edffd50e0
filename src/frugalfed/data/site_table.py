"""A device's table, from its summary to its data set."""

from abc import ABC, abstractmethod
from typing import Any

from frugalfed.data.dataset import Dataset
from frugalfed.data.encoder import Encoder
from frugalfed.data.holders import Site
from frugalfed.data.labelled import LabelledTable
from frugalfed.data.options import ReadOptions
from frugalfed.data.schema import Schema
from frugalfed.data.summaries import TableSummary
from frugalfed.io.sources import read_source


class SiteTable(ABC):
    """The privacy policy says which kind a device has."""

    # Training rows that were left out since the run lacks their label, if the server may know.
    unknown_labels = 0

    @abstractmethod
    def summary(self) -> TableSummary:
        """What the device tells a run that has no schema yet."""

    def header(self) -> TableSummary:
        """What it tells a run that has one."""
        return self.summary()

    @abstractmethod
    def dataset(self, schema: Schema) -> Dataset:
        """Its rows under the run's schema."""


class ExactSiteTable(SiteTable):
    """It is read as `read_table` reads one, and its summary has exact figures."""

    def __init__(self, source: Any, options: ReadOptions, site: Site, seed: int) -> None:
        self._table = LabelledTable(read_source(source, options.wanted), options, site, seed)

    def summary(self) -> TableSummary:
        return next(self._table.summaries())

    def dataset(self, schema: Schema) -> Dataset:
        data = self._table.dataset(schema, Encoder(schema).unseen_categories(self._table.cells))
        self.unknown_labels = self._table.unknown_labels
        return data
