import numpy as np
import pytest

import frugalfed as ff


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Learns y = a, from a file with decimal commas and a unit."""
    path = tmp_path_factory.mktemp("data") / "train.csv"
    path.write_text("a;w;y\n" + "".join(f"{i / 4};{i % 3} kg;{i / 4}\n".replace(".", ",") for i in range(40)))
    return ff.run(ff.Learning(ff.read_table(path, "y")), ff.FedAvg(), 60).model


@pytest.mark.parametrize("text", ["a,w\n1.125,1\n", "a;w\n1,125;1 kg\n", "a;w\n1.125;0.5\n", "a\tw\n1.125\t1\n"])
def test_new_rows_are_read_in_their_own_files_way(model, text, tmp_path):
    (tmp_path / "new.csv").write_text(text)
    assert model.predict(tmp_path / "new.csv") == pytest.approx([1.125], abs=0.01)
    assert model.predict([{"a": 1.125, "w": 1}]) == pytest.approx([1.125], abs=0.01)


@pytest.mark.filterwarnings("ignore:.* has none of the model")
def test_a_row_of_blanks_keeps_its_place(model, tmp_path):
    (tmp_path / "new.csv").write_text("a,w\n1,1\n,\n3,1\n,\n\n")
    assert model.predict(tmp_path / "new.csv") == pytest.approx([1, model.schema.label.mean, 3], abs=0.01)


def test_another_unit_is_refused(model):
    with pytest.raises(ff.InputError, match="in kg in training, but is in lb"):
        model.predict({"a": 1, "w": "2 lb"})


def test_an_array_must_have_the_training_arrays_width_and_booleans_come_back():
    features = np.random.default_rng(0).normal(size=(60, 3))
    model = ff.run(ff.Learning(ff.read_table(features, features[:, 0] > 0)), ff.FedAvg(), 30).model
    assert model.predict([[3, 0, 0], [-3, 0, 0]]).tolist() == [True, False]
    with pytest.raises(ff.InputError, match="trained on 3 columns, but the array has 4"):
        model.predict(np.ones((2, 4)))
