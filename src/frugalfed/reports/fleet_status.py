"""What `fleet status` prints."""

import time

from frugalfed.core.notices import harmless
from frugalfed.core.types import Metrics
from frugalfed.reports import formats


def _row(device: Metrics) -> list[str]:
    state = device["left"] or ("connected" if device["connected"] else "away")
    last = (
        "none since the server started"
        if device["last_answer"] is None
        else f"{time.time() - device['last_answer']:,.0f} s ago"
    )
    return [device["name"], state, last, harmless(" ".join(device["warnings"]))]


def status_text(status: Metrics) -> str:
    figures = status["figures"]
    scores = [
        f"{title}: {formats.figure(key, figures[key])}"
        for key, title in formats.SCORES.items()
        if figures.get(key) is not None
    ]
    heading = f"Round {status['round']:,}. The server is {status['doing']}."
    table = formats.markdown_table(["Device", "State", "Last answer", "Warnings"], list(map(_row, status["devices"])))
    return "\n".join([heading, *scores, "", table])
