"""A method and a selector of your own.

frugalfed train digits --method examples/own_parts.py:SignVote --buffer 10 --selector examples/own_parts.py:Typical
"""

from dataclasses import dataclass

import numpy as np

import frugalfed as ff


@dataclass(frozen=True, kw_only=True)
class SignVote(ff.Method):
    """Clients send the signs of a gradient, a byte each, and the majority wins."""

    needs = ff.Needs(gradients=True)
    step_size: float | str = "auto"
    participation: float = 1.0

    def round(self, state, server):
        votes = server.ask("vote", {"x": state["x"]}).mean("signs")
        return {"x": state["x"] - server.step_size * np.sign(votes, dtype=np.float32)}

    def reply(self, state, request, client):
        loss, gradient = client.gradient(request.payload["x"], sample=0)
        return state, {"signs": np.sign(gradient).astype(np.int8), "loss": loss}


@dataclass(frozen=True)
class Typical(ff.Selector):
    """Keeps the newest samples, but prefers those with no extreme feature."""

    def priorities(self, store, arrivals):
        return arrivals.numbers - np.abs(arrivals.features).max(axis=1)


if __name__ == "__main__":
    problem = ff.Learning(ff.load_dataset("digits"), stream=ff.Stream(slots=10, selector=Typical()))
    print(f"accuracy {ff.run(problem, SignVote()).summary['accuracy']:.1%}")
