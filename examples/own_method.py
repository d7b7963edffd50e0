"""A method of your own: frugalfed train digits --method examples/own_method.py:SignVote"""

from dataclasses import dataclass

import numpy as np

import frugalfed as ff


@dataclass(frozen=True, kw_only=True)
class SignVote(ff.Method):
    """Clients send the signs of their momentum, a byte each, and the majority wins."""

    needs = ff.Needs(gradients=True, no_constraints=True)
    step_size: float | str = "auto"
    participation: float = 1.0
    momentum: float = 0.5

    def round(self, state, server):
        x = state["x"]
        votes = server.ask("vote", {"x": x}, expect={"signs": np.zeros(x.size, np.int8)}).mean("signs")
        return {"x": x - server.step_size * np.sign(votes).astype(x.dtype)}

    def reply(self, state, request, client):
        loss, gradient = client.gradient(request.payload["x"], sample=0)
        drift = self.momentum * state.get("drift", 0.0) + gradient
        return {"drift": drift}, {"signs": np.sign(drift).astype(np.int8), "loss": loss}

    def declare(self, round, size):
        """Optional: with this, the method can run with privacy."""
        request = {"x": np.zeros(size, np.float32)}
        reply = {"signs": np.zeros(size, np.int8)}
        return ff.Declaration(kind="vote", request=request, reply=reply, released="signs", steps=1)


if __name__ == "__main__":
    ff.check_method(SignVote())
    print(f"accuracy {ff.run(ff.Learning(ff.load_dataset('digits')), SignVote()).summary['accuracy']:.1%}")
