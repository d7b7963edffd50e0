"""Scaffnew: local steps corrected by control variates, with exchanges at random times."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from frugalfed.core.messages import Request
from frugalfed.core.method import Client, Server
from frugalfed.core.needs import Needs
from frugalfed.core.types import Payload, State
from frugalfed.methods.local import gradient_steps
from frugalfed.methods.settings import LocalMethod


@dataclass(frozen=True, kw_only=True)
class Scaffnew(LocalMethod):
    """A method for clients whose data differ, which corrects local steps by control variates (Mishchenko et al. 2022).

    Args:
        step_size: The size of a local step, or `auto` to have it found.
        local_steps: The mean number of steps in a round. Each round's number is drawn from a geometric distribution.
        batch_size: The number of rows in one step's minibatch.
        participation: The share of the clients that take part in a round. It must be 1.
        decay: The factor that multiplies a step size that you give, every `decay_every` rounds.
        decay_every: The number of rounds between two decays of the step size.
    """

    needs: ClassVar[Needs] = Needs(gradients=True, every_client=True, no_constraints=True)

    def start(self, state: State, server: Server) -> State:
        return state | {"averages": 0}

    def round(self, state: State, server: Server) -> State:
        p = 1 / self.steps_in(server.round)
        steps = int(server.generator("steps").geometric(p))
        work = state | {"step": server.step_size, "steps": steps, "p": p}
        replies = server.ask("train", work, expect={"x": state["x"]})
        return {"x": replies.mean("x"), "averages": state["averages"] + 1}

    def reply(self, state: State, request: Request, client: Client) -> tuple[State, Payload]:
        work = request.payload
        h = state.get("h", np.zeros_like(work["x"]))
        # The control variate's update, h ← h + (p/γ)(x̄ − x_i), needs the last round's mean, which arrives only now.
        if state.get("averages") == work["averages"] - 1:
            h = h + state["gain"] * (work["x"] - state["x"])
        x, loss = gradient_steps(client, work["x"], range(work["steps"]), work["step"], correction=h)
        gain = work["p"] / work["step"] if work["step"] else 0.0
        # Sending the h term keeps its mean over the clients at zero, even when their weights change.
        sent = x - work["step"] / work["p"] * h
        return {"h": h, "x": x, "gain": gain, "averages": work["averages"]}, {"x": sent, "loss": loss}
