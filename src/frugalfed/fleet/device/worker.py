"""A device once it is a member: it answers requests, and keeps its state and the latest model."""

import math

import numpy as np

from frugalfed.aggregation.base import OPENED, OWN, Update
from frugalfed.aggregation.masks import ASK_TO_AGREE, PEERS
from frugalfed.core.errors import InputError, Stop
from frugalfed.core.messages import Reply, Request, Usage
from frugalfed.core.method import Method
from frugalfed.core.types import Metrics, Payload, State
from frugalfed.fleet.device.sources import Source
from frugalfed.fleet.messages import EVALUATE, Work
from frugalfed.fleet.state_versions import Versions
from frugalfed.fleet.summed_scores import laid_out, summed_shapes
from frugalfed.problems import evaluation
from frugalfed.problems.base import Visit
from frugalfed.problems.evaluation import LARGEST, Question
from frugalfed.runtime.clients import Clients, ClientState
from frugalfed.runtime.messenger import client_failure
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.progress import notices
from frugalfed.runtime.stages.buffers import buffers_in
from frugalfed.runtime.stages.model_copy import STALE, ModelCopyStage, update_in
from frugalfed.storage import wire
from frugalfed.storage.outcome import Solution, solution_of


class Worker:
    """Answers the server's work. Training goes through the same `Clients` as in a simulation, with this one client."""

    def __init__(self, parts: Parts, source: Source) -> None:
        self._parts = parts
        self._source = source
        self._stores = source.stores(parts)
        self._model_copy = ModelCopyStage(parts)
        self._opened_sums: State = {}
        self._clients = Clients(parts, self._stores, model_copy=self._model_copy, opened_sums=self._opened_sums)
        self._shapes = parts.problem.known_shapes()
        self._secret = parts.privacy.client_secret(parts.problem.names[0])
        # The aggregator's, for the evaluation in progress.
        self._evaluation_memory: State = {OPENED: self._opened_sums}
        self._versions = Versions()
        # The server's session and attempt that the working state belongs to.
        self._attempt: tuple[int, int] | None = None
        self._show = notices()
        self._round = 0
        parts.problem.report_work_to(lambda work: self._show(self._round, lambda: 0.0, work))
        # Whether its state has changed since its last snapshot.
        self.unsaved = False
        # Whether it has changed in a way that must be on disk before the reply leaves.
        self.must_save = False
        # The kind of the last request.
        self.asked = ""
        # The last model that came with an evaluation, with its figures here.
        self.latest: Solution | None = None
        self._latest_model: State = {}

    @property
    def has_trained_model(self) -> bool:
        return bool(self._latest_model.get("round"))

    def warm_up(self) -> None:
        """Compile or load the local loop now, so that no round's deadline pays for it."""
        problem = self._parts.problem
        client = problem.client(Visit(0, "", 0, 0, 1, lambda: None))
        loops = client.fused()
        if not loops:
            client.direction(np.zeros(1), 0, 1.0)
            return
        model = problem.start(0)[problem.model_key]
        if self._parts.method.needs.gradients or problem.model_key == "y":
            loops.descend(model, range(0), 0.0, 0.0, None, False)
        else:
            loops.zeroth_order(model, range(0), 0.0, 1.0, 1, False, False)

    def answer(self, work: Work) -> bytes:
        """The encoded reply. It is empty if the request's allowance of calls ran out."""
        try:
            request = wire.decode_request(work.request)
        except ValueError as error:
            raise InputError(f"The server sent a malformed request: {str(error)[:200]}.") from None
        self.asked = request.kind[:40]
        self._check_models(request)
        self._round = request.round
        self._show(request.round, lambda: 0.0, self.latest.summary if self.latest else {})
        if request.kind == ASK_TO_AGREE:
            self.must_save = True
        if request.kind == EVALUATE and not work.attempt:
            return wire.encode(self._evaluate(work, request), request)
        if request.kind.startswith(OWN) and not work.attempt and self._parts.aggregator.changes_replies:
            payload = self._parts.aggregator.answer(request, self._secret, self._evaluation_memory)
            return wire.encode(Reply(payload, {}, 1.0, Usage()), request)
        if (work.session, work.attempt) != self._attempt:
            self._start_from(self._versions.begin(work.base, work.saved, work.generation))
            self._attempt = (work.session, work.attempt)
        reply = self._clients.serve(0, request)
        if isinstance(reply.error, Stop):
            return b""
        if reply.error is not None:
            raise client_failure(self._parts.problem.names[0], request.round, reply.error)
        if not request.probe:
            changed = self._versions.keep(work.attempt, work.generation, self._clients.working(0))
            self.unsaved |= changed or self._source.has_state
        return wire.encode(reply, request)

    def _check_models(self, request: Request) -> None:
        """Compiled code would read past the end of a short model."""
        parts = self._parts
        sent = update_in(request.extras)
        if (
            request.kind == EVALUATE
            or parts.problem.offers.lower_level
            or type(parts.method).declare is not Method.declare
        ):
            sent = request.payload | sent
        for name, shape in self._shapes.items():
            if name in sent and np.shape(sent[name]) != shape and not parts.problem.stores_scalar_log:
                raise InputError(
                    f"The server sent a model of {np.size(sent[name]):,} numbers, not {math.prod(shape):,}."
                )

    def _start_from(self, state: ClientState) -> None:
        self._attempt = None
        self._clients.settle(False)
        self._clients.adopt(0, state)

    def _evaluate(self, work: Work, request: Request) -> Reply:
        parts = self._parts
        gate = parts.privacy.gate(parts.method, parts.problem, parts.problem.names[0])
        gate.check_evaluation(request)
        accepted = self._versions.state(work.base, work.generation)
        update = update_in(request.extras)
        state = self._model_copy.caught_up(accepted.method, update) if update else request.payload
        if state is None:
            return Reply({}, {STALE: 1}, 0.0, Usage())
        if "x" not in state or np.ndim(request.payload.get("final", ())):
            raise InputError("The server asks for an evaluation without a model, or without saying if it is the last.")
        final = bool(request.payload["final"])
        if final:
            # The last figures count what is stored, in the state that the server has accepted.
            self._start_from(accepted)
        question = Question(state, buffers_in(request.extras), request.round, final, judging=final)
        scores = self._source.scores(parts.problem, self._stores, question)
        self.latest = self._solution(question, scores.exact)
        model = {name: state[name] for name in ("x", "y") if name in state}
        self._use_model({"state": model, "buffers": question.buffers, "round": question.round})
        if parts.aggregator.needs.only_sums and PEERS not in request.extras:
            # Only the model was to be brought.
            return Reply({}, {}, 1.0, Usage())
        sums = gate.scores(scores, self.latest.model, self._source.min_count, final=final)
        if not self._source.trains:
            sums.pop("loss", None)
        return (
            self._masked(sums, question, request) if parts.aggregator.needs.only_sums else Reply(sums, {}, 1.0, Usage())
        )

    def _masked(self, sums: Payload, question: Question, request: Request) -> Reply:
        parts = self._parts
        model = parts.problem.trained(question.state, question.buffers)
        assert model is not None
        entries = laid_out(sums, summed_shapes(parts.privacy.sum_shapes(model, question), model, final=question.final))
        # The last evaluation of a model repeats the sums of an earlier one, and adds more.
        update = Update(
            entries, 1.0, request, parts.problem.names[0], self._secret, self._evaluation_memory, model.parameters
        )
        largest = {name: sums[name] for name in LARGEST if name in sums}
        return Reply(parts.aggregator.contribute(update).payload, largest, 1.0, Usage())

    def _solution(self, question: Question, sums: Payload) -> Solution:
        """The model with this device's own figures, for its folder."""
        problem = self._parts.problem
        if "overall" in sums:
            sums = sums | {"by_client": sums["overall"][:, None]}
        model = problem.trained(question.state, question.buffers)
        figures = evaluation.figures(sums, model, problem.names, final=True)
        summary = {"status": "running", "method": type(self._parts.method).__name__, "rounds": question.round}
        summary |= problem.facts() | figures | {"warnings": self._source.warnings()}
        numbers = {name: value for name, value in figures.items() if isinstance(value, int | float)}
        return solution_of(problem, question.state, question.buffers, summary, [{"round": question.round} | numbers])

    def shareable_summary(self, solution: Solution) -> Metrics | None:
        return self._parts.privacy.shareable_summary(solution.summary)

    def snapshot(self) -> State:
        # Numbered, since the oldest are forgotten first.
        opened = {
            f"{place:04} {subject}": members for place, (subject, members) in enumerate(self._opened_sums.items())
        }
        live = self._source.snapshot()
        # A live device scores and predicts its rows from its first moment back.
        model = self._latest_model if live else {}
        return {"versions": self._versions.snapshot(), "live": live, "opened": opened, "model": model}

    def restore(self, snapshot: State) -> None:
        self._versions = Versions(snapshot["versions"])
        for name, members in sorted(snapshot.get("opened", {}).items()):
            self._opened_sums[name.split()[1]] = members
        if snapshot["live"]:
            self._source.restore(snapshot["live"])
        if model := snapshot.get("model"):
            self._use_model(model)

    def _use_model(self, latest: State) -> None:
        self._latest_model = latest
        model = self._parts.problem.trained(latest["state"], latest["buffers"])
        self._source.use_model(model, trained=self.has_trained_model)
