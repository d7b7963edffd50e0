"""What a method says of a round before it is run."""

from dataclasses import dataclass

from frugalfed.core.types import Payload


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """The one request of a round, and what its reply releases. With it, a method can run with privacy.

    Args:
        kind: The request's name.
        request: An example of each entry that the server sends. An array fixes its shape and type, a whole number
            must be sent as it is, and any other number stands for any finite one.
        reply: An example of each entry that a client sends back. Nothing else leaves a private client.
        released: The one entry of the reply that depends on the client's rows. The others are sent as in `reply`.
        steps: How many gradients, or steps of differences, a client takes. With 0, privacy by row is refused.
        gain: How far the model moves when the released entry changes by a length of 1.

    Example:
        x = np.zeros(size, np.float32)
        ff.Declaration(kind="train", request={"x": x, "step": 0.1}, reply={"x": x}, released="x", steps=1)
    """

    kind: str
    request: Payload
    reply: Payload
    released: str
    steps: int = 0
    gain: float = 1.0
