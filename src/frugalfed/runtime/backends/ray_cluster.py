"""Clients on Ray actors.

Each reply brings the client's working state back with it. So an actor holds nothing that the driver
lacks, a lost one is simply made again, and checkpoints are those of a local run.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import InputError, RunFailed
from frugalfed.core.extras import optional
from frugalfed.core.messages import Reply, Request, StackedReplies
from frugalfed.core.notices import log
from frugalfed.core.paths import USER_MODULES
from frugalfed.kernels.crew import ALONE
from frugalfed.runtime.backends.base import SimulatedBackend
from frugalfed.runtime.backends.ray_session import restore_home, started_ray
from frugalfed.runtime.clients import Clients, ClientState
from frugalfed.runtime.messenger import client_failure
from frugalfed.runtime.numerics import repeatable
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.short_cut import Cohorts
from frugalfed.selection.feed import feed_of

_MOST_TRIES = 4


class Job(NamedTuple):
    """One client's request, with the working state that it starts from."""

    client: int
    request: Request
    state: ClientState


class Shard:
    """An actor, which answers for some of the clients.

    It fetches its parts from the object store only once it can import from the `folders` of the user's files.
    """

    def __init__(self, stored: list[Any], folders: list[str]) -> None:
        restore_home()
        sys.path += folders
        self._parts: Parts = optional("ray", "ray", "The ray backend").get(stored[0])
        stores = feed_of(self._parts.problem, self._parts.seed)
        self._clients = Clients(self._parts, stores)
        self._cohorts = Cohorts.of(self._parts, self._clients, stores)
        self._attempt = -1
        self._numerics = ExitStack()
        self._numerics.enter_context(repeatable(self._parts.problem))

    def serve(self, attempt: int, jobs: list[Job]) -> list[tuple[Reply, ClientState]]:
        if attempt != self._attempt:
            self._attempt = attempt
            self._clients.settle(False)
        requests = [job.request for job in jobs]
        for request in {id(request): request for request in requests}.values():
            _make_writable(request)
        if jobs and self._cohorts and not self._cohorts.keeps_state and self._cohorts.can_serve(requests):
            stacked = self._cohorts.serve([job.client for job in jobs], requests, ALONE)
            if isinstance(stacked, StackedReplies):
                return [(reply, ClientState({}, {})) for reply in stacked]
        return [self._serve_one(job) for job in jobs]

    def _serve_one(self, job: Job) -> tuple[Reply, ClientState]:
        self._clients.adopt(job.client, ClientState(*map(_writable, job.state)))
        with np.errstate(all="ignore"):
            reply = self._clients.serve(job.client, job.request)
        if reply.error is not None:
            # A user's own exception may not survive pickling.
            reply.error = client_failure(self._parts.problem.names[job.client], job.request.round, reply.error)
        return reply, self._clients.working(job.client)


def _make_writable(message: Request | Reply) -> None:
    """Arrays from the object store are read-only, and kernels would be compiled again for them."""
    message.payload = _writable(message.payload)
    message.extras = _writable(message.extras)


def _writable(state: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value.copy() if isinstance(value, np.ndarray) and not value.flags.writeable else value
        for name, value in state.items()
    }


class RayBackend(SimulatedBackend):
    """Runs client i on actor i mod `actors`. Left out, there is an actor for each free processor."""

    def __init__(self, actors: int | None = None) -> None:
        if actors is not None:
            checks.whole("threads", actors, most=100_000)
        self._wanted = actors
        self.actors: list[Any] = []
        # For each actor, a reference to its parts in the object store.
        self._shipped: list[Any] = []

    @contextmanager
    def connected(self) -> Iterator[None]:
        ray = started_ray(self._wanted)
        self._ray = ray
        processors = max(int(ray.available_resources().get("CPU", 1)), 1)
        count = min(self._wanted or processors, len(self.parts.problem.names))
        self._ship(count)
        # An actor that reserved a processor would wait for ever on a cluster that has none left.
        self._kind = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(Shard)
        self.actors = [self._started(shard) for shard in range(count)]
        try:
            self._gathered({shard: [] for shard in range(count)})
            yield
        finally:
            for actor in self.actors:
                with suppress(Exception):
                    ray.kill(actor)
            self.actors = []
            self._shipped = []

    def _started(self, shard: int) -> Any:
        # Ray would fetch a reference that is not in a list before the actor begins.
        return self._kind.remote([self._shipped[shard]], self._folders)

    def _ship(self, count: int) -> None:
        """Each actor gets its own clients' rows. A problem that cannot be divided is sent once for each machine."""
        modules = [module for name, module in list(sys.modules.items()) if name.startswith(USER_MODULES)]
        for module in modules:
            self._ray.cloudpickle.register_pickle_by_value(module)
        self._folders = [str(Path(module.__file__ or "").parent) for module in modules]
        problem = self.parts.problem
        try:
            if problem.divisible:
                shares = (problem.of_clients(range(shard, len(problem.names), count)) for shard in range(count))
                self._shipped = [self._ray.put(self.parts._replace(problem=share)) for share in shares]
            else:
                self._shipped = [self._ray.put(self.parts)] * count
        except (TypeError, AttributeError, self._ray.cloudpickle.pickle.PicklingError) as error:
            raise InputError(
                f"The problem cannot be sent to Ray: {error.__cause__ or error}. Open files, locks and "
                "connections inside the objective, not before it."
            ) from error

    def _serve(self, indices: Sequence[int], requests: Sequence[Request]) -> list[Reply | None]:
        jobs: dict[int, list[Job]] = {}
        for index, request in zip(indices, requests, strict=True):
            jobs.setdefault(index % len(self.actors), []).append(Job(index, request, self.clients.working(index)))
        replies = {}
        for shard, done in self._gathered(jobs).items():
            for job, (reply, state) in zip(jobs[shard], done, strict=True):
                self.clients.adopt(job.client, ClientState(*map(_writable, state)))
                _make_writable(reply)
                replies[job.client] = reply
        return [replies[index] for index in indices]

    def _gathered(self, jobs: dict[int, list[Job]]) -> dict[int, list[tuple[Reply, ClientState]]]:
        errors = self._ray.exceptions
        attempt = self.clients.attempts
        pending = {shard: self.actors[shard].serve.remote(attempt, jobs[shard]) for shard in jobs}
        done = {}
        for shard, promise in pending.items():
            for tries in range(1, _MOST_TRIES + 1):
                try:
                    done[shard] = self._ray.get(promise)
                    break
                except (errors.RayActorError, errors.OutOfMemoryError, errors.ObjectLostError) as error:
                    if tries == _MOST_TRIES or getattr(error, "actor_init_failed", False):
                        raise RunFailed(f"A Ray actor cannot do its work: {error}") from error
                    log.warning("A Ray actor was lost, and another takes its clients.")
                    self._ray.kill(self.actors[shard])
                    self.actors[shard] = self._started(shard)
                    promise = self.actors[shard].serve.remote(attempt, jobs[shard])
                except errors.RayError as error:
                    raise RunFailed(f"Ray failed: {error}") from error
        return done
