"""Clients on Ray actors.

Each reply brings the client's working state back with it. So an actor holds nothing that the driver
lacks, a lost one is simply made again, and checkpoints are those of a local run.
"""

import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from frugalfed.core import checks
from frugalfed.core.errors import Error, InputError, RunFailed, Stop
from frugalfed.core.extras import optional
from frugalfed.core.messages import Reply, Request
from frugalfed.core.notices import log
from frugalfed.core.paths import USER_MODULES
from frugalfed.kernels.crew import ALONE
from frugalfed.problems.learning import Learning
from frugalfed.runtime.backends.base import Simulation
from frugalfed.runtime.backends.ray_session import restore_home, started_ray
from frugalfed.runtime.clients import Clients, ClientState
from frugalfed.runtime.cohorts import Cohorts
from frugalfed.runtime.numerics import repeatable
from frugalfed.runtime.parts import Parts
from frugalfed.runtime.round import client_failure
from frugalfed.selection.feed import feed_of

_MOST_TRIES = 4
Job = tuple[int, Request, ClientState]


class Shard:
    """An actor's side. Its parts are fetched once it can import from the `folders` of the user's files."""

    def __init__(self, stored: list[Any], folders: list[str]) -> None:
        restore_home()
        sys.path += folders
        parts: Parts = optional("ray", "ray", "The ray backend").get(stored[0])
        self._clients, self._cohorts = Clients(parts, feed_of(parts.problem, parts.seed)), Cohorts.of(parts)
        self._attempt, self._held = -1, ExitStack()
        self._held.enter_context(repeatable(parts.problem))

    def serve(self, attempt: int, jobs: list[Job]) -> list[tuple[Reply, ClientState]]:
        if attempt != self._attempt:
            self._attempt = attempt
            self._clients.settle(False)
        done, indices, requests = [], [job[0] for job in jobs], [job[1] for job in jobs]
        for request in {id(own): own for own in requests}.values():
            # Arrays from the object store are read-only, and kernels would be compiled again for them.
            request.payload, request.extras = _writable(request.payload), _writable(request.extras)
        if (
            jobs
            and self._cohorts
            and self._cohorts.can_serve(requests)
            and (stacked := self._cohorts.serve(indices, requests[0], ALONE))
        ):
            return [(reply, ClientState({}, {})) for reply in stacked]
        for index, request, state in jobs:
            self._clients.adopt(index, ClientState(*map(_writable, state)))
            with np.errstate(all="ignore"):
                reply = self._clients.serve(index, request)
            if reply.error is not None and not isinstance(reply.error, Stop | Error):
                # A user's own exception may not survive pickling.
                reply.error = client_failure(self._clients.problem.names[index], request.round, reply.error)
            done.append((reply, self._clients.working(index)))
        return done


def _writable(state: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value.copy() if isinstance(value, np.ndarray) and not value.flags.writeable else value
        for name, value in state.items()
    }


class RayBackend(Simulation):
    """Client i lives on actor i mod `actors`, which is one for each free processor if left out."""

    def __init__(self, actors: int | None = None) -> None:
        if actors is not None:
            checks.whole("threads", actors, most=100_000)
        self._wanted, self._attempt = actors, 0
        self.actors: list[Any] = []
        self._parts: list[Any] = []

    @contextmanager
    def connected(self) -> Iterator[None]:
        self._ray = ray = started_ray(self._wanted)
        count = min(
            self._wanted or max(int(ray.available_resources().get("CPU", 1)), 1), len(self.clients.problem.names)
        )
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
            self.actors, self._parts = [], []

    def _started(self, shard: int) -> Any:
        # Ray would fetch a reference that is not in a list before the actor begins.
        return self._kind.remote([self._parts[shard]], self._folders)

    def _ship(self, count: int) -> None:
        """Each actor gets its own clients' rows. A problem that cannot be divided is sent once for each machine."""
        modules = [module for name, module in list(sys.modules.items()) if name.startswith(USER_MODULES)]
        for module in modules:
            self._ray.cloudpickle.register_pickle_by_value(module)
        self._folders, parts = [str(Path(module.__file__ or "").parent) for module in modules], self.training.parts
        try:
            if type(problem := parts.problem) is Learning and not problem.stream:
                shares = (problem.of_clients(range(shard, len(problem.names), count)) for shard in range(count))
                self._parts = [self._ray.put(parts._replace(problem=own)) for own in shares]
            else:
                self._parts = [self._ray.put(parts)] * count
        except (TypeError, AttributeError, self._ray.cloudpickle.pickle.PicklingError) as error:
            raise InputError(
                f"The problem cannot be sent to Ray: {error.__cause__ or error}. Open files, locks and "
                "connections inside the objective, not before it."
            ) from error

    def _serve(self, indices: Sequence[int], requests: Sequence[Request]) -> list[Reply | None]:
        jobs: dict[int, list[Job]] = {}
        for index, request in zip(indices, requests, strict=True):
            jobs.setdefault(index % len(self.actors), []).append((index, request, self.clients.working(index)))
        replies = {}
        for shard, done in self._gathered(jobs).items():
            for (index, *_), (reply, state) in zip(jobs[shard], done, strict=True):
                self.clients.adopt(index, ClientState(*map(_writable, state)))
                reply.payload, reply.extras = _writable(reply.payload), _writable(reply.extras)
                replies[index] = reply
        return [replies[index] for index in indices]

    def _gathered(self, jobs: dict[int, list[Job]]) -> dict[int, list[tuple[Reply, ClientState]]]:
        errors = self._ray.exceptions
        pending = {shard: self.actors[shard].serve.remote(self._attempt, own) for shard, own in jobs.items()}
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
                    promise = self.actors[shard].serve.remote(self._attempt, jobs[shard])
                except errors.RayError as error:
                    raise RunFailed(f"Ray failed: {error}") from error
        return done

    def settle(self, accepted: bool, refused: Collection[int] = (), unheard: Collection[int] = ()) -> None:
        super().settle(accepted, refused, unheard)
        self._attempt += 1
