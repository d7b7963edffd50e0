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
    """Local steps corrected by control variates, for clients whose data differ (Mishchenko et al. 2022).

    Args:
        step_size: As in `FedAvg`.
        local_steps: The mean of the steps in a round, whose number is drawn from a geometric distribution.
        batch_size: As in `FedAvg`.
        participation: Must be 1.
        decay: As in `FedAvg`.
        decay_every: As in `FedAvg`.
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
        # The last round's mean arrives only now, and so its h ← h + (p/γ)(x̄ − x_i) is made now.
        if state.get("averages") == work["averages"] - 1:
            h = h + state["gain"] * (work["x"] - state["x"])
        x, loss = gradient_steps(client, work["x"], range(work["steps"]), work["step"], correction=h)
        gain = work["p"] / work["step"] if work["step"] else 0.0
        # The h term has mean zero, and sending it keeps that so when clients' weights change.
        sent = x - work["step"] / work["p"] * h
        return {"h": h, "x": x, "gain": gain, "averages": work["averages"]}, {"x": sent, "loss": loss}
