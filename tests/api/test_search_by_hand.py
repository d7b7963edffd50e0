import numpy as np
import pytest

import frugalfed as ff

BOUNDS = {"gain": ff.Range(0.01, 10, log=True), "kind": ff.Choice(["pi", "pid"])}
SITES = ["north", "south", "east", "west"]


def measured(call):
    """The best allowed point is a gain of 1 with pid."""
    gain = call.parameters["gain"]
    cost = np.log(gain / (2 + SITES.index(call.site) / 10)) ** 2 + (call.parameters["kind"] == "pi")
    return ff.Evaluation(cost, [gain - 1] if call.site == "east" else [])


def opened(out, **options):
    return ff.Search(BOUNDS, **{"sites": SITES, "max_calls": 36, "out": out} | options)


def finished(search):
    while calls := search.ask(4):
        for call in calls:
            search.tell(call, measured(call))
    return search.result()


@pytest.mark.slow
def test_closing_between_calls_and_telling_out_of_order_change_nothing(tmp_path):
    while calls := opened(tmp_path).ask(4):
        for call in reversed(calls):
            opened(tmp_path).tell(call.number, measured(call))
    result = opened(tmp_path).result()
    np.testing.assert_equal(result.log, finished(opened(None)).log)
    assert result.parameters == {"gain": pytest.approx(0.9, abs=0.1), "kind": "pid"} and result.success
    assert ff.load(tmp_path).costs == result.costs and 32 < result.nfev <= 36


@pytest.mark.slow
def test_calls_that_are_told_rounds_later_are_all_kept(tmp_path):
    search, rng = opened(tmp_path), np.random.default_rng(0)
    waiting, told = search.ask(11), []
    assert len({(call.site, *call.parameters.values()) for call in waiting}) == 11
    while waiting:
        told.append(waiting.pop(rng.integers(len(waiting))))
        search.tell(told[-1], measured(told[-1]))
        waiting += [call for call in search.ask(1) if call not in waiting]
    result = search.result()
    kept = [(site, cost) for point in result.evaluations for site, cost in point["values"].items()]
    assert sorted(kept) == sorted((call.site, measured(call).cost) for call in told) and result.success


def test_calls_that_were_never_told_come_back(tmp_path):
    first = opened(tmp_path)
    calls = first.ask(3)
    first.tell(calls[1], 1.0)
    second = opened(tmp_path)
    assert second.pending == second.ask(2) == [calls[0], calls[2]] and second.ask(1)[0].number == 4
    first.tell(calls[0], np.nan)
    assert [call.number for call in second.pending] == [3, 4]
    assert (second.result().summary["failed_calls"], second.result().success) == (1, False)
    assert "unfinished" in ff.report(tmp_path).read_text()


def test_the_batch_is_empty_only_at_the_end_and_the_budget_can_be_raised(tmp_path):
    search = opened(tmp_path, max_calls=4)
    calls = search.ask(9)
    assert len(calls) == 4 and search.ask(9) == calls
    assert "No better point than the start" in finished(search).message and search.ask() == []
    assert opened(tmp_path, max_calls=None).ask() == [] and len(opened(tmp_path, max_calls=8).ask(9)) == 4


def test_the_last_round_asks_all_sites_about_one_point():
    assert len(finished(opened(None, max_calls=16)).evaluations[-1]["values"]) == 4


def test_it_starts_from_an_earlier_folder(tmp_path):
    earlier = finished(opened(tmp_path / "a", max_calls=12))
    assert opened(tmp_path / "b", start_from=tmp_path / "a").ask()[0].parameters == pytest.approx(earlier.parameters)


def test_mistakes_are_refused_and_lose_nothing(tmp_path):
    search = opened(tmp_path)
    first, second = search.ask(2)
    search.tell(first, 1.5)
    search.tell(first, 1.5)
    stranger = opened(None, x0={"gain": 5, "kind": "pi"}).ask(2)[1]
    mistakes = {
        "told before, with the cost 1.5": lambda: search.tell(first, 2.5),
        "never asked": lambda: search.tell(3, 1.0),
        "another search": lambda: search.tell(stranger, 1.0),
        "NaN if it failed": lambda: search.tell(second, None),
        "not '1,5'": lambda: search.tell(second, "1,5"),
        "other bounds, sites": lambda: opened(tmp_path, sites=SITES[:2]),
        "x0 or seed": lambda: opened(tmp_path, seed=1),
        "different names": lambda: opened(None, sites="north"),
        "at least 4": lambda: opened(None, max_calls=3),
        "open it with the same `ff.Search`": lambda: ff.resume(tmp_path),
        "already in use": lambda: ff.minimize(dict.fromkeys(SITES, len), bounds=BOUNDS, out=tmp_path),
    }
    for words, mistake in mistakes.items():
        with pytest.raises(ff.InputError, match=words):
            mistake()
    assert opened(tmp_path).pending == [second] and opened(tmp_path).result().nfev == 1


def test_a_damaged_notebook_is_not_taken_for_a_new_search(tmp_path):
    opened(tmp_path).ask()
    notebook = tmp_path / "search.safetensors"
    notebook.write_bytes(notebook.read_bytes()[:-9])
    with pytest.raises(ff.InputError, match="damaged"):
        opened(tmp_path)
    notebook.unlink()
    with pytest.raises(ff.InputError, match="has lost"):
        opened(tmp_path)


def test_a_limit_that_was_forgotten_is_refused_and_can_be_told_after_all():
    search = opened(None)
    calls = search.ask(8)
    first, second = [call for call in calls if call.site == calls[0].site][:2]
    search.tell(first, ff.Evaluation(1.0, limits=[0.5]))
    with pytest.raises(ff.InputError, match="has 0 limits, but this site has told 1"):
        search.tell(second, 2.0)
    search.tell(second, ff.Evaluation(2.0, limits=[-1.0]))
