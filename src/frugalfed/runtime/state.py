"""What the server carries from round to round."""

from dataclasses import dataclass, field

from frugalfed.core.types import Array, Metrics, State


@dataclass
class ServerState:
    """The server's state. Checkpoints store these fields by name, so a name never changes."""

    round: int = 0
    # The states of the method, the automatic step and the selector; and a module's running statistics.
    method: State = field(default_factory=dict)
    tuning: State = field(default_factory=dict)
    selector: State = field(default_factory=dict)
    buffers: State = field(default_factory=dict)
    # The last round's figures, and the first loss of all.
    latest: Metrics = field(default_factory=dict)
    first_loss: float | None = None
    # The rounds that were skipped, and the calls that the last one made.
    skipped: int = 0
    round_calls: int = 0
    # False until the method's own start is done, which may have to wait for a stream's first rows.
    started: bool = True
    # By client name: the rounds in which the aggregator set it aside, and those in which it was judged.
    set_aside: dict[str, Array] = field(default_factory=dict)
    # The running average of the model, where that is what is served.
    average: State = field(default_factory=dict)
    # The last figures, where the privacy policy allows them only once.
    paid_scores: Metrics = field(default_factory=dict)
