import numpy as np
import pytest

import frugalfed as ff

LABELS = np.arange(60) % 3
DATA = ff.read_table({"a": np.sin(np.arange(60)), "t": -np.arange(60), "y": LABELS}, "y", time="t", clients=1, test=0)


def one_pass(order, number=0):
    return ff.Stream(order=order).one_pass(DATA, 0, 0, number).tolist()


def test_file_and_time_orders():
    assert one_pass("file") == one_pass("file", 1) == list(range(60))
    assert one_pass("time") == one_pass(None) == list(range(59, -1, -1))


@pytest.mark.parametrize("order", ["shuffled", "bursts:5"])
def test_a_drawn_pass_has_each_row_once_and_differs_from_the_last(order):
    assert sorted(one_pass(order)) == list(range(60))
    assert one_pass(order) != one_pass(order, 1)
    assert (np.ptp(LABELS[one_pass(order)].reshape(-1, 5), axis=1) == 0).all() == (order == "bursts:5")


def test_rows_arrive_at_each_clients_rate_also_in_rounds_that_it_sits_out():
    counted = set()

    class Counting(ff.FIFO):
        def upload(self, store):
            counted.add((store.state["rounds"], store.state["seen"], len(store.samples())))
            return {}

    data = ff.read_table(np.sin(np.arange(60))[:, None], LABELS, np.arange(60) < 20, test=0)
    problem = ff.Learning(data, stream=ff.Stream(slots=7, period=10, selector=Counting()))
    ff.run(problem, ff.FedAvg(step_size=0.1, participation=0.5), 25)
    assert {seen / rounds for rounds, seen, _ in counted} == {2, 4}
    assert all(stored == min(seen, 7) for _, seen, stored in counted)
