"""The one way from a model to its figures, in a simulation or a fleet, with or without privacy."""

from frugalfed.core.types import Metrics, State
from frugalfed.problems.evaluation import Question
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.population import Scorer
from frugalfed.runtime.state import ServerState


class Evaluator:
    """Asks the holders of the rows for their sums, and has the privacy policy turn the total into figures."""

    def __init__(self, parts: Parts, scorer: Scorer, server: ServerState) -> None:
        self._problem = parts.problem
        self._privacy = parts.privacy
        self._scorer = scorer
        self._server = server

    def served(self, state: State) -> State:
        """A method's state, with the running average in place of its model where that is what is served."""
        average = self._server.average
        return state | {self._problem.model_key: average["x"]} if average else state

    def question(self, state: State, *, final: bool = False) -> Question:
        server = self._server
        judging = final and self._privacy.may_judge(server.round) and not server.paid_scores
        return Question(state, server.buffers, server.round, final, judging, averaged=bool(server.average))

    def latest(self) -> Question:
        """The question about the model that is served now."""
        return self.question(self.served(self._server.method))

    def figures(self, state: State, *, final: bool) -> Metrics:
        """The figures of the model in a method's state. The `final` ones are more, and cost more."""
        server = self._server
        question = self.question(state, final=final)
        # Devices are asked even if they may tell nothing, since the question brings them the model.
        sums = self._scorer.sums(question)
        if final and server.paid_scores:
            return dict(server.paid_scores)
        model = self._problem.trained(state, server.buffers)
        figures = self._privacy.figures(sums, model, self._scorer.names(), final=final)
        figures |= self._problem.evaluate(state, server.buffers, final=final)
        if question.judging and self._privacy.judges_once:
            server.paid_scores = dict(figures)
        return figures
