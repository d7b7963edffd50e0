"""Under masks, the server sees no figure of one site's, and never gets two sums that differ by a site."""

import numpy as np
import pytest
from fleets import listening, served, site

import frugalfed as ff
from frugalfed.aggregation import masks
from frugalfed.aggregation.base import OPENED, Update
from frugalfed.core.messages import Request
from frugalfed.core.secrets import Secret
from frugalfed.fleet import messages
from frugalfed.storage import wire

REMOTE = ff.RemoteLearning(label="ill", drop=["note"])
METHOD = ff.FedAvg(step_size=0.1)


def sites(names="abc"):
    return {name: site(seed) for seed, name in enumerate(names)}


def test_losses_and_scores_leave_only_under_masks_and_their_totals_are_right(broker):
    plain = served(broker, sites(), REMOTE, METHOD, 3).summary
    with listening(broker) as heard:
        masked = served(broker, sites(), REMOTE, METHOD, 3, aggregator=ff.Masked()).summary
    requests = {}
    told = set()
    for data in heard:
        try:
            message = messages.decode_down(data)
        except ValueError:
            message = messages.decode_up(data)
        if isinstance(message, messages.Work):
            requests[message.sequence] = wire.decode_request(message.request)
        elif isinstance(message, messages.Answer):
            reply = wire.decode_reply(message.reply, requests[message.sequence])
            assert reply.weight == 1 and all(value.dtype.kind == "u" for value in reply.payload.values())
            told |= reply.payload.keys()
    assert {"x", "loss", "overall", "by_class"} <= told and not masked.get("by_client")
    for figure in ("accuracy", "loss", "test_rows"):
        assert masked[figure] == pytest.approx(plain[figure], abs=1e-5)
    assert masked["auc"] == pytest.approx(plain["auc"], abs=0.02)


class Cohort:
    """Five sites, and a server that may say what it likes."""

    def __init__(self):
        self.rule = ff.Masked()
        self.secrets = [Secret(bytes([place])) for place in range(5)]
        self.keys = np.array([masks.public_key(secret) for secret in self.secrets])
        self.memories = [{OPENED: {}} for _ in self.secrets]

    def upload(self, nonce, places=range(5)):
        self.nonce = np.full(masks.SEED, nonce, np.uint8)
        self.places = list(places)
        request = Request("run", 0, 0, "train", {}, {masks.PEERS: self.keys[self.places], masks.NONCE: self.nonce})
        for place in places:
            update = Update({"x": np.full(3, place + 1.0)}, 1.0, request, "", self.secrets[place], self.memories[place])
            self.rule.contribute(update)

    def _answer(self, place, kind, **work):
        request = Request("run", 0, 0, kind, work | {"nonce": self.nonce}, {})
        return self.rule.answer(request, self.secrets[place], self.memories[place])

    def opened_by(self, lists):
        """The sites that give seeds, where each is told its own list of who uploaded."""
        words = np.zeros((len(self.places), len(self.places), masks.SEED), np.uint8)
        for row, place in enumerate(self.places):
            reply = self._answer(place, masks.ASK_TO_AGREE, uploaded=np.isin(self.places, lists[place]))
            words[row] = reply.get("words", 0)
        replies = (self._answer(place, masks.ASK_TO_OPEN, words=words[:, row]) for row, place in enumerate(self.places))
        return [place for place, reply in zip(self.places, replies, strict=True) if reply]


EVERYONE = [0, 1, 2, 3, 4]


def test_a_site_gives_no_seed_for_a_list_that_its_peers_were_not_told():
    cohort = Cohort()
    cohort.upload(1)
    assert cohort.opened_by([EVERYONE] + [EVERYONE[1:]] * 4) == [1, 2, 3, 4]
    assert cohort.opened_by([EVERYONE] * 5) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("second_cohort", "second_list", "helpers"),
    [(EVERYONE, EVERYONE, EVERYONE), (EVERYONE, EVERYONE[:4], []), (EVERYONE[:4], EVERYONE[:4], [])],
)
def test_the_same_work_is_opened_again_only_over_the_same_sites(second_cohort, second_list, helpers):
    cohort = Cohort()
    cohort.upload(1)
    assert cohort.opened_by([EVERYONE] * 5) == EVERYONE
    cohort.upload(2, second_cohort)
    assert cohort.opened_by([second_list] * 5) == helpers


@pytest.mark.filterwarnings("ignore::frugalfed.RunWarning")
def test_restarted_sites_do_not_open_a_round_again_without_one_of_them(broker, tmp_path):
    def run(names):
        options = {"aggregator": ff.Masked(), "out": tmp_path / "run", "deadline": 0.5, "clients": 4}
        return served(broker, sites(names), REMOTE, METHOD, 1, joining=lambda name: {"out": tmp_path / name}, **options)

    assert run("abcd").summary["skipped_rounds"] == 0
    for checkpoint in (tmp_path / "run").glob("checkpoint-*"):
        checkpoint.unlink()
    assert run("abc").summary["skipped_rounds"] == 1
