"""Text through a tiny language model that is built here, and once through a real one."""

import json
import os

import numpy as np
import pytest
import torch
import transformers
from fleets import PATIENCE, listening, served, started
from support import SENTENCE_MODEL, cli, cli_json, needs_sentence_model, sha, shared
from texts import PROMPT, WORDS, reviews, saved_model

import frugalfed as ff
from frugalfed.kernels.replay import replay


def problem_of(model, rows=None, **options):
    return ff.Learning(ff.read_table(rows or reviews(), "liked", text="review", clients=3), model, **options)


def test_a_heads_inputs_are_the_models_mean_states_beside_the_other_columns(tiny):
    data = ff.read_table(rows := reviews(), "liked", text="review", test=0)
    problem, model = ff.Learning(data, ff.Pretrained(tiny)), transformers.AutoModel.from_pretrained(tiny)
    tokenizer, reader = transformers.AutoTokenizer.from_pretrained(tiny), problem.network.reader
    alone = [model(tokenizer(text, return_tensors="pt")["input_ids"])[0][0].mean(0).detach() for text in rows["review"]]
    assert problem.data.features[:, 1:] * reader.scale + reader.mean == pytest.approx(np.array(alone), abs=1e-5)
    assert (
        np.array_equal(problem.data.features[:, :1], data.features)
        and problem.but(weighting="equal").data is problem.data
    )


def test_loading_forbids_conversion_and_leaves_the_rest_of_the_environment_alone(tiny, monkeypatch):
    load = transformers.AutoModel.from_pretrained
    forbidden = []

    def load_while_the_program_goes_on(*arguments, **options):
        forbidden.append(os.environ["DISABLE_SAFETENSORS_CONVERSION"])
        monkeypatch.setenv("SET_MEANWHILE", "yes")
        return load(*arguments, **options)

    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", load_while_the_program_goes_on)
    before = dict(os.environ)
    for loading in [started(problem_of, ff.Pretrained(tiny)) for _ in range(3)]:
        loading.result(PATIENCE)
    assert forbidden == ["1"] * 3
    assert (before | {"SET_MEANWHILE": "yes"}).items() <= dict(os.environ).items()
    assert os.environ.get("DISABLE_SAFETENSORS_CONVERSION") == before.get("DISABLE_SAFETENSORS_CONVERSION")


@pytest.mark.parametrize("kind", ["Bert", "Roberta", "DistilBert", "GPT2"])
@pytest.mark.parametrize("tune", ["adapter", "all"])
def test_before_training_the_logits_are_the_language_models_own(kind, tune, tmp_path):
    folder, causal = saved_model(tmp_path, kind), kind == "GPT2"
    settings = PROMPT | ({"prompt": "{text} it was"} if causal else {})
    model = ff.run(problem_of(ff.Pretrained(folder, tune=tune, **settings)), ff.FedRZOScalar(step_size=1e-3), 0).model
    whole = (transformers.AutoModelForCausalLM if causal else transformers.AutoModelForMaskedLM).from_pretrained(folder)
    ids = torch.tensor(
        [[2, *map(WORDS.index, ("good film it was" if causal else "good film it was [MASK] .").split()), 3]]
    )
    wanted = whole(ids).logits[0, 5, [6, 5]].softmax(0).detach().numpy()
    rows = {"review": ["very bad plot the film", "good [MASK] film"], "length": [1.0, 90.0]}
    assert model.probabilities(rows)[1] == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize(
    ("settings", "method", "options"),
    [
        ({}, ff.FedAvg(), {}),
        ({}, ff.FedRZOScalar(), {"stream": ff.Stream(slots=5, period=5)}),
        ({}, ff.FedAvg(), {"privacy": ff.Privacy(20, unit="row")}),
        ({"tune": "adapter"}, ff.FedAvg(), {}),
        ({"tune": "adapter", **PROMPT}, ff.FedRZOScalar(), {}),
        ({"tune": "all"}, ff.FedRZOScalar(step_size=0.05, local_steps=2, directions=8), {}),
    ],
)
@pytest.mark.filterwarnings("ignore:Not scaled")
def test_it_learns_resumes_and_predicts(tiny, settings, method, options, tmp_path, tmp_path_factory):
    # With small random weights, hardly anything of the text reaches the mask's state.
    tiny = saved_model(tmp_path_factory.mktemp("loud"), spread=0.3) if "prompt" in settings else tiny
    problem, new = problem_of(ff.Pretrained(tiny, **settings), stream=options.get("stream")), reviews(1)
    if "privacy" in options:
        result = ff.run(problem, method, 20, out=tmp_path, **options)
    else:
        ff.run(problem, method, 10, out=tmp_path)
        result = ff.resume(tmp_path, 20, problem=problem)
        assert sha(result) == sha(ff.run(problem, method, 20, threads=2))
    assert np.mean(result.model.predict(new) == new["liked"]) > 0.8
    assert np.array_equal(ff.load(tmp_path).probabilities(new), result.model.probabilities(new))


def test_a_whole_models_trial_moves_no_weight_and_equals_the_step_itself(tiny):
    problem = problem_of(ff.Pretrained(tiny, tune="all", **PROMPT))
    network, rows = problem.network, problem.data.features[:6]
    start, scalars = network.initial(0), np.array([0.03, 0, -0.02], np.float32)
    before, tried = network.outputs(start, rows), network.outputs(start, rows, scalars)
    assert np.array_equal(network.outputs(start, rows), before) and abs(tried - before).max() > 0.01
    moved = np.append(start, scalars)
    assert np.array_equal(network.outputs(moved, rows), tried)
    assert np.array_equal(network.outputs(start, rows), before)
    first, last = (
        torch.nn.utils.parameters_to_vector(network.trained_module(w, None).parameters()).numpy()
        for w in (start, moved)
    )
    assert np.array_equal(last, replay(first, int(start[0]), 0, scalars))


def test_a_whole_models_scalars_are_its_slopes_along_the_shared_signs(tiny):
    problem = ff.Learning(
        ff.read_table(reviews(rows=8), "liked", text="review", clients=1, test=0),
        ff.Pretrained(tiny, tune="all", **PROMPT),
    )
    log = ff.run(problem, ff.FedRZOScalar(step_size=0.5, local_steps=1, directions=4, radius=0.002), 1).x
    module = problem.network.trained_module(log[:1], None).requires_grad_(True)
    loss = torch.nn.functional.cross_entropy(
        module(torch.tensor(problem.data.features)), torch.tensor(problem.data.labels).long()
    )
    slopes = torch.autograd.grad(loss, list(module.parameters()), materialize_grads=True)
    gradient = torch.nn.utils.parameters_to_vector(slopes).numpy()
    wanted = [-0.5 / 4 * gradient @ replay(0 * gradient, int(log[0]), j, np.ones(1, np.float32)) for j in range(4)]
    assert log[1:] == pytest.approx(wanted, abs=0.02 * float(np.abs(wanted).max()))


def test_long_empty_and_foreign_texts_on_the_command_line(tiny, tmp_path):
    rows = reviews()
    rows["review"][:3] = ["very " * 5000, "", "映画はよかった 🎬"]
    (path := tmp_path / "a.jsonl").write_text(
        "".join(json.dumps(dict(zip(rows, row, strict=True))) + "\n" for row in zip(*rows.values(), strict=True))
    )
    flags = ["--label", "liked", "--text", "review", "--test", 0, "--method", "fedavg", "--rounds", 10]
    done = cli("train", path, *flags, "--model", f"hf:{tiny}", "--out", tmp_path / "run")
    assert done.exit_code == 0 and "Cut 1 text to fit 38 tokens" in done.stderr
    assert (answers := cli("predict", tmp_path / "run", path).stdout).count("\n") == 121 and "nan" not in answers
    words = [
        "--set=model.words.no=bad",
        "--set=model.words.yes=good",
        "--set=model.tune=adapter",
        f"--set=model.prompt={PROMPT['prompt']}",
    ]
    assert cli_json("train", path, *flags, "--model", f"hf:{tiny}", *words)["parameters"] == 16 * 2 + 2 + 4
    assert "--model hf:NAME" in cli("train", path, *flags).stderr
    assert "Cannot load the model" in cli("train", path, *flags, "--model", f"hf:{tmp_path}").stderr


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"tune": "adapter", **PROMPT, "words": {"no": "bad"}}, "each of the classes"),
        ({"tune": "adapter", **PROMPT, "words": {"no": "very bad", "yes": "good"}}, "not one token"),
        ({"prompt": "it was {mask}"}, "must have {text}"),
        ({"words": PROMPT["words"]}, "needs a prompt"),
        ({"tune": "all"}, "fedrzo-scalar alone"),
        ({"device": "nowhere"}, "PyTorch cannot use"),
    ],
)
def test_bad_settings_name_their_cause(tiny, settings, words):
    with pytest.raises(ff.InputError, match=words):
        ff.run(problem_of(ff.Pretrained(tiny, **settings)), ff.FedAvg(), 1)


def test_other_files_under_the_same_name_are_noticed(tmp_path):
    ff.run(problem_of(ff.Pretrained(saved_model(tmp_path / "model"))), ff.FedAvg(), 1, out=tmp_path / "run")
    saved_model(tmp_path / "model", seed=1)
    with pytest.raises(ff.InputError, match="not those that the run was trained with"):
        ff.load(tmp_path / "run").predict(reviews())


@pytest.mark.parametrize(("tune", "live"), [("head", False), ("head", True), ("all", False)])
def test_in_a_fleet_neither_the_text_nor_the_model_travels(broker, tiny, tune, live, tmp_path):
    sites = {name: reviews(seed) for seed, name in enumerate("ab")}
    if live:
        sites = {
            name: (dict(zip(own, row, strict=True)) for row in zip(*own.values(), strict=True))
            for name, own in sites.items()
        }
    stream, method = ff.Stream(slots=9) if live else None, ff.FedRZOScalar(step_size=0.05, local_steps=2, directions=8)
    remote = ff.RemoteLearning(
        label="liked", text="review", model=ff.Pretrained(tiny, tune=tune), stream=stream, warm_up=30
    )
    with listening(broker) as heard:
        result = served(broker, sites, remote, method, 20, joining={"model": ff.Pretrained(saved_model(tmp_path))})
    assert np.mean(result.model.predict(new := reviews(5)) == new["liked"]) > 0.8
    assert b"secret" not in b"".join(heard) and os.fsencode(tiny) not in b"".join(heard) and max(map(len, heard)) < 2000


@pytest.mark.filterwarnings("ignore:Device 'a' stopped")
def test_a_device_loads_only_what_its_owner_names_and_reads_only_what_it_allows(broker, tiny):
    remote = ff.RemoteLearning(label="liked", text="review", model=ff.Pretrained(tiny))
    server = started(ff.serve, remote, ff.FedAvg(), 1, broker=broker.address, clients=1)
    for own, words in (
        ({}, "its owner names"),
        ({"model": remote.model, "columns": ["length", "liked"]}, "may not be used"),
    ):
        with pytest.raises(ff.InputError, match=words):
            ff.join(reviews(), name="a", broker=broker.address, **own)
    ff.join(reviews(), name="b", broker=broker.address, model=remote.model)
    server.result(PATIENCE)


@pytest.mark.slow
def test_a_real_model_sorts_questions_to_a_bank():
    import polars as pl

    table = pl.read_csv(shared("text") / "banking77-train.csv.gz")
    table = table.filter(pl.col("category").is_in(table["category"].unique(maintain_order=True)[:5].to_list()))
    needs_sentence_model()
    problem = ff.Learning(ff.read_table(table, "category", text="text"), ff.Pretrained(SENTENCE_MODEL))
    assert ff.run(problem, ff.FedAvg(), 30).summary["accuracy"] > 0.95
