"""Masked sums give the mean, and show nobody's part of it."""

import numpy as np
import pytest
from support import blobs, sha

import frugalfed as ff
from frugalfed.aggregation import masks
from frugalfed.runtime.backends.local import LocalBackend

METHOD = ff.FedAvg(step_size=0.1)


class Tapped(LocalBackend):
    """Keeps every exchange, and loses the replies of `silent[kind]`."""

    def __init__(self, **silent):
        super().__init__(1)
        self.silent, self.seen = silent, []

    def exchange(self, indices, requests):
        done, kind = super().exchange(indices, requests), requests[0].kind.removeprefix("a.")
        done = done._replace(replies=list(done.replies))
        for place, (index, request) in enumerate(zip(indices, requests, strict=True)):
            self.seen.append((kind, index, request, dict(done.replies[place].payload)))
            if index in self.silent.get(kind, ()):
                done.replies[place] = None
        return done


@pytest.fixture
def problem():
    return ff.Learning(blobs(300, clients=6, partition="dirichlet:1"))


@pytest.mark.parametrize("method", [METHOD, ff.FedRZO(), ff.FedRZOScalar(participation=0.5), ff.Scaffnew()])
def test_the_model_is_the_plain_means(problem, method):
    plain, hidden = (ff.run(problem, method, 5, aggregator=own) for own in (ff.Mean(), ff.Masked()))
    assert hidden.x == pytest.approx(plain.x, abs=2e-3)


@pytest.mark.parametrize("silent", [{"train": [1, 4]}, {"open": [0, 5]}, {"key": [2]}])
def test_dropouts_leave_the_mean_of_those_who_uploaded(problem, silent):
    plain = ff.run(problem, METHOD, 1, backend=Tapped(train=silent.get("train", silent.get("key", []))))
    hidden = ff.run(problem, METHOD, 1, backend=Tapped(**silent), aggregator=ff.Masked())
    assert hidden.x == pytest.approx(plain.x, abs=1e-6) and hidden.summary["skipped_rounds"] == 0


@pytest.mark.filterwarnings("ignore:Every round was skipped")
@pytest.mark.parametrize("silent", [{"train": [0, 1, 2, 3]}, {"train": [1], "open": [2]}])
def test_a_sum_that_cannot_be_opened_skips_the_round(problem, silent):
    backend = Tapped(**silent)
    result = ff.run(problem, METHOD, 1, backend=backend, aggregator=ff.Masked())
    assert result.summary["skipped_rounds"] == 1 and np.array_equal(result.x, problem.start(0)["x"])
    assert any(kind == "open" for kind, *_ in backend.seen) == ("open" in silent)


def test_a_late_upload_stays_masked_after_its_peers_have_opened_theirs(problem):
    backend = Tapped(train=[1])
    ff.run(problem, METHOD, 1, backend=backend, aggregator=ff.Masked())
    uploads = {index: payload for kind, index, _, payload in backend.seen if kind == "train"}
    seeds = {index: payload["seeds"] for kind, index, _, payload in backend.seen if kind == "open"}
    late = masks.joined({name: words for name, words in uploads[1].items() if name != "a.s"})
    for peer, (_, shared) in seeds.items():
        late -= masks.signed(masks.mask(shared, late.size), 1, peer)
    assert abs(late.view(np.int64) / 2**30).min() > 1e3
    # All that still hides it is its own mask, whose seed nobody has told.
    own = masks.seed_of(backend.parts.privacy.client_secret(problem.names[1]), "own mask", nonces(backend)[0])
    late -= masks.mask(own, late.size)
    assert abs(late.view(np.int64) / 2**30).max() < 1e3


def nonces(backend):
    return [request.extras["a.nonce"] for kind, index, request, _ in backend.seen if (kind, index) == ("train", 0)]


def test_no_mask_is_used_twice_even_when_a_resume_repeats_a_round(problem, tmp_path):
    backends = [Tapped(), Tapped()]
    whole = ff.run(problem, METHOD, 4, aggregator=ff.Masked(), backend=backends[0], out=tmp_path / "run")
    max((tmp_path / "run").glob("checkpoint-*")).unlink()
    assert sha(ff.resume(tmp_path / "run", problem=problem, backend=backends[1])) == sha(whole)
    words = [payload["x"][0] for own in backends for kind, _, _, payload in own.seen if kind == "train"]
    assert len(set(words)) == len(words) > 24 and sum(kind == "key" for kind, *_ in backends[0].seen) == 6


def test_a_value_that_would_overflow_is_left_out(problem):
    class Huge(ff.FedAvg):
        def reply(self, state, request, client):
            state, payload = super().reply(state, request, client)
            return state, payload | ({"x": payload["x"] + 1e12} if client.name == problem.names[2] else {})

    with pytest.warns(ff.RunWarning, match="left out"):
        hidden = ff.run(problem, Huge(step_size=0.1), 1, aggregator=ff.Masked())
    assert hidden.x == pytest.approx(ff.run(problem, METHOD, 1, backend=Tapped(train=[2])).x, abs=1e-6)


def test_what_would_go_around_the_masks_is_refused():
    for problem, words in (
        (ff.Learning(blobs(clients=2)), "at least 3 clients"),
        (ff.Learning(blobs(), stream=ff.Stream(slots=3, selector=ff.ODE())), "selector ode"),
        (ff.BlackBox([lambda x, rng: x @ x] * 3, np.ones(2)), "black box"),
    ):
        with pytest.raises(ff.InputError, match=words):
            ff.run(problem, rounds=1, aggregator=ff.Masked())
