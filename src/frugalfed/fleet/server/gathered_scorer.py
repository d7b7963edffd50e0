"""Under `gather`, make an evaluation of the scores that devices give as they wake."""

from frugalfed.core.messages import Reply
from frugalfed.core.types import Metrics
from frugalfed.fleet.server.dispatcher import Dispatcher, Errand
from frugalfed.fleet.server.gathering import GatheringAttendance
from frugalfed.fleet.server.questioning import Questioning
from frugalfed.fleet.server.scorer import FleetScorer
from frugalfed.problems.evaluation import Question


class GatheredScorer(FleetScorer):
    """Until the end, the figures rest on each device's latest scores, which are of the model that it last woke to."""

    def gather_from(self, gathering: GatheringAttendance, dispatcher: Dispatcher) -> None:
        self._gathering = gathering
        self._dispatcher = dispatcher
        self._evaluation: Errand | None = None
        self._latest: dict[int, Reply] = {}

    def _replies(self, question: Question, questioning: Questioning) -> dict[int, Reply]:
        self._take(self._evaluation)
        self._evaluation = self._gathering.evaluate(
            lambda asked: self._questioning(asked, ()), question if question.final else None
        )
        if question.final:
            self._latest = {}
            self._take(self._evaluation)
            self._evaluation = None
            members = self._roster.members()
            self._absent_at_the_end = [self.names()[index] for index in members if index not in self._latest]
        return self._latest

    def _take(self, evaluation: Errand | None) -> None:
        if evaluation:
            self._latest |= {index: answered.reply for index, answered in evaluation.answers.items()}
            self._bytes += evaluation.bytes_down + evaluation.bytes_up

    def facts(self) -> Metrics:
        return super().facts() | self._dispatcher.snapshot()
