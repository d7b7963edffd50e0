"""The warnings of one run."""

from frugalfed.core.notices import warn

# Past so many warnings, no more are given about single clients.
_MOST_WARNINGS = 20


class RunWarnings:
    """Gives each topic's warning once, and keeps them for the summary."""

    def __init__(self) -> None:
        self.by_topic: dict[str, str] = {}

    def warn(self, message: str, topic: str | None = None, *, update: bool = False) -> None:
        """With `update`, the summary has the topic's latest wording and not its first."""
        topic = topic or message
        if topic in self.by_topic:
            if update:
                self.by_topic[topic] = message
        elif len(self.by_topic) < _MOST_WARNINGS or not topic.startswith("client"):
            self.by_topic[topic] = message
            warn(message)
