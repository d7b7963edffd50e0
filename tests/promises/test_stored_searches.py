"""format-1/searches-0.3 has a FedBayes run and a search by hand, each stopped halfway. They are never made again."""

import shutil
from pathlib import Path

import pytest

import frugalfed as ff

STORED = Path(__file__).with_name("format-1") / "searches-0.3"
BOUNDS = {"gain": ff.Range(0.1, 10, log=True), "kind": ff.Choice(["pi", "pid"])}
LOADS = {"north": 2, "south": 3, "east": 4, "west": 5}
BEST = {"gain": pytest.approx(3, abs=0.1), "kind": "pid"}
SITES = {
    name: lambda p, load=load: ff.Evaluation((p["gain"] - load) ** 2 + (p["kind"] == "pi"), [p["gain"] - 3])
    for name, load in LOADS.items()
}
pytestmark = pytest.mark.filterwarnings("ignore:The run began with another version")


def test_a_stored_bayes_run_keeps_its_calls_and_goes_on(tmp_path):
    folder = shutil.copytree(STORED / "bayes", tmp_path / "run")
    before = ff.load(folder).evaluations
    result = ff.minimize(SITES, bounds=BOUNDS, max_calls=60, out=folder)
    assert [point["values"] for point in result.evaluations[: len(before)]] == [point["values"] for point in before]
    assert len(before) == 6 and result.parameters == BEST


def test_a_stored_search_by_hand_keeps_its_calls_and_goes_on(tmp_path):
    search = ff.Search(BOUNDS, list(LOADS), 60, shutil.copytree(STORED / "by-hand", tmp_path / "run"))
    assert [call.number for call in search.pending] == [9, 10] and search.result().nfev == 10
    while calls := search.ask(4):
        for call in calls:
            search.tell(call, SITES[call.site](call.parameters))
    assert search.result().parameters == BEST
