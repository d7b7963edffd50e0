"""A device once it is a member: its answers, its state, and its copy of the latest model."""

from typing import cast

import numpy as np

from frugalfed.aggregation.accounting import EVALUATION, UPDATES
from frugalfed.core.errors import Stop
from frugalfed.core.messages import Reply, Request, Usage
from frugalfed.core.types import Payload, State
from frugalfed.fleet.device.live import LiveStore
from frugalfed.fleet.device.spending import Spending
from frugalfed.fleet.messages import EVALUATE, Work
from frugalfed.fleet.versions import Versions
from frugalfed.models.trained import TrainedModel
from frugalfed.problems import evaluation
from frugalfed.problems.base import Visit
from frugalfed.problems.learning import Learning
from frugalfed.problems.small_groups import without_small_groups
from frugalfed.runtime.clients import Clients
from frugalfed.runtime.extras import BUFFERS, NEWS, STALE, unprefixed
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.privacy import own_scores
from frugalfed.runtime.progress import notices
from frugalfed.runtime.round import client_failure
from frugalfed.selection.feed import feed_of
from frugalfed.storage import wire
from frugalfed.storage.result import Result, result_of

_OF_MANY = ("by_client", "of_clients")


class Worker:
    """`unsaved` says that its state has changed, and `latest` is the last model that came with a request for counts."""

    def __init__(
        self, parts: Parts, live: LiveStore | None, spending: Spending, unknown_labels: int, min_count: int
    ) -> None:
        self._min_count, self._spending, self._account = min_count, spending, parts.privacy
        self.problem, self.live, self._unknown_labels = parts.problem, live, unknown_labels
        self._feed = None if live else feed_of(parts.problem, parts.seed)
        self._clients = Clients(parts, live or self._feed)
        self._versions, self._attempt = Versions(), (0, 0)
        self.unsaved, self._show, self.asked = False, notices(), ""
        self.latest: Result | None = None

    @property
    def model(self) -> TrainedModel | None:
        return self.latest.model if self.latest else None

    @property
    def trained_model(self) -> TrainedModel | None:
        return self.model if self.latest and self.latest.summary["rounds"] else None

    def warm_up(self) -> None:
        """Compile or load the local loop now, so that no round's deadline pays for it."""
        problem, method = self.problem, self._clients.method
        client = problem.client(Visit(0, "", 0, 0, 1, lambda: None))
        if not (loops := client.fused()):
            client.direction(np.zeros(1), 0, 1.0)
        else:
            w = problem.start(0)[problem.model_key]
            if method.needs.gradients or problem.model_key == "y":
                loops.descend(w, range(0), 0.0, 0.0, None, False)
            else:
                loops.zeroth_order(w, range(0), 0.0, 1.0, 1, False, False)

    def answer(self, work: Work) -> bytes:
        request = wire.decode_request(work.request)
        self.asked = request.kind
        self._show(request.round, lambda: 0.0, self.latest.summary if self.latest else {})
        if request.kind == EVALUATE and not work.attempt:
            return wire.encode(self._evaluate(work, request), request)
        if (work.session, work.attempt) != self._attempt:
            self._attempt = work.session, work.attempt
            self._clients.settle(False)
            self._clients.adopt(0, self._versions.begin(work.base, work.saved, work.era))
        reply = self._clients.serve(0, request)
        if isinstance(reply.error, Stop):
            return b""
        if reply.error is not None:
            raise client_failure(self.problem.names[0], request.round, reply.error)
        if self._account and self._account.unit == "row" and request.kind == "train" and STALE not in reply.extras:
            self._charge_for(request)
        if not request.probe:
            changed = self._versions.keep(work.attempt, work.era, self._clients.working(0))
            self.unsaved |= changed or self.live is not None
        return wire.encode(reply, request)

    def _charge_for(self, request: Request) -> None:
        """The model is part of the question, whether it came with the request or this device keeps a copy."""
        copy, work = self._clients.working(0).method, request.payload
        question = [
            request.round,
            work["step"],
            work.get("x", copy.get("x")),
            copy.get("key", 0),
            copy.get("version", 0),
        ]
        self._spending.charge(UPDATES, work["steps"], self._clients.secret(0).child(*question).key)

    def _private_sums(self, model: TrainedModel, final: bool) -> Payload:
        """Only the last model is scored, and only if the account pays for it."""
        if not (final and self._account and self._account.release(EVALUATION)):
            return {}
        if self.live:
            marks = self.live.marks()
        else:
            data = cast(Learning, self.problem).data
            marks = evaluation.marks_of(model, data.test_features, data.test_labels)[1]
        if self._account.unit == "client" and len(marks) < self._min_count:
            return {}
        pair = own_scores(self._account, model, marks, self._clients.secret(0))
        self._spending.charge(EVALUATION, 1, pair.tobytes())
        return {"private": pair}

    def _evaluate(self, work: Work, request: Request) -> Reply:
        problem, final = self.problem, bool(request.payload["final"])
        own, buffers = self._versions.state(work.base, work.era), unprefixed(BUFFERS, request.extras)
        news = unprefixed(NEWS, request.extras)
        if (state := self._clients.caught_up(own.method, news) if news else request.payload) is None:
            return Reply({}, {STALE: 1}, 0.0, Usage())
        model = problem.trained(state, buffers)
        sums = self.live.sums(model, final=final) if self.live and model else problem.sums(state, buffers, final=final)
        sums = {name: own for name, own in sums.items() if name not in _OF_MANY and np.isfinite(own).all()}
        sums |= {"unknown_labels": self._unknown_labels} if self._unknown_labels else {}
        if self._feed and final:
            self._attempt = 0, 0
            self._clients.settle(False)
            self._clients.adopt(0, own)
            sums |= self._feed.sums(request.round)
        alone = {"by_client": sums["overall"][:, None]} if "overall" in sums else {}
        figures = evaluation.figures(sums | alone, model, problem.names, final=True)
        about = {"status": "running", "method": type(self._clients.method).__name__, "rounds": request.round}
        record = {"round": request.round} | {
            name: value for name, value in figures.items() if isinstance(value, int | float)
        }
        self.latest = result_of(
            problem,
            state,
            buffers,
            about | problem.facts() | figures | {"warnings": list(self.live.warnings.values()) if self.live else []},
            [record],
        )
        if self._account and model:
            return Reply(self._private_sums(model, final), {}, 1.0, Usage())
        if self.live and model:
            sums = self.live.sums(model, self._min_count, final=final)
        elif model and "groups" in sums:
            data = cast(Learning, problem).data
            # Those groups are single rows, for this device's own folder.
            del sums["groups"]
            outputs = model.encoded_outputs(data.test_features)
            sums |= evaluation.final_sums(model, outputs, data.test_labels, self._min_count)
        rows = {"loss": int(sums["loss"][1])} if self.live else problem.rows_behind()
        return Reply(without_small_groups(sums, rows, self._min_count), {}, 1.0, Usage())

    def snapshot(self) -> State:
        self.unsaved = False
        return {"versions": self._versions.snapshot(), "live": self.live.snapshot() if self.live else None}

    def restore(self, snapshot: State) -> None:
        self._versions = Versions(snapshot["versions"])
        if self.live and snapshot["live"]:
            self.live.restore(snapshot["live"])
