"""What a device would tell on joining, shown to its owner."""

import json
from itertools import islice
from typing import Any

import msgspec

from frugalfed.data.labelled import LabelledTable
from frugalfed.data.live import warm_up
from frugalfed.fleet.black_box_spec import ProblemSpec
from frugalfed.fleet.device.site_rules import SiteRules
from frugalfed.fleet.messages import Summary
from frugalfed.fleet.remote_learning import RemoteLearning
from frugalfed.io.lines import LineReader
from frugalfed.io.sources import read_source
from frugalfed.problems.black_box import BlackBox


def _summary(source: Any, rules: SiteRules) -> Summary | None:
    learning = RemoteLearning()
    options = learning.read_options(**rules.reading)
    if isinstance(source, BlackBox) or callable(source):
        return ProblemSpec.of(source.only(rules.name)) if isinstance(source, BlackBox) else None
    if hasattr(source, "__next__"):
        rows = islice(filter(None, LineReader(options.wanted).tables(source)), learning.warm_up)
        return warm_up(list(rows), options, rules.site)[1]
    return next(LabelledTable(read_source(source, options.wanted), options, rules.site, 0).summaries())


def preview_of(source: Any, rules: SiteRules) -> str:
    """As JSON, under a server's default settings."""
    return json.dumps({"name": rules.name, "summary": msgspec.to_builtins(_summary(source, rules))}, indent=1)
