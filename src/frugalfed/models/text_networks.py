"""The networks of `Pretrained`. A head and an adapter train on states that the frozen model gives once."""

import itertools
from typing import Any

import numpy as np
import torch
from torch import nn

from frugalfed.core.errors import SettingError
from frugalfed.core.network import Network
from frugalfed.core.types import Array
from frugalfed.data.labels import places_among
from frugalfed.data.schema import Schema
from frugalfed.models.dense import DenseNetwork
from frugalfed.models.language import Body, Tokens, WordHead, load
from frugalfed.models.logged_network import LoggedNetwork
from frugalfed.models.pretrained import Pretrained
from frugalfed.models.torch_network import TorchNetwork
from frugalfed.models.torch_settings import usual_settings
from frugalfed.models.torch_tools import digest_of, seeded
from frugalfed.tasks.usual import usual_task

# States are standardised on these fixed texts. Statistics of users' texts would have to be sent, and cost privacy.
_OPENINGS = (
    "I think that", "Why is it that", "Yesterday we heard that", "Sadly,", "It is wonderful that", "Please check if",
    "According to the report,", "No,",
)  # fmt: skip
_CLAIMS = (
    "the train arrived an hour late", "my order was never sent", "this song is a joy", "prices rose by three percent",
    "the patient has a mild fever", "nobody enjoyed the meal", "the new software works well", "children play outside",
)  # fmt: skip


class States:
    """A `TextReader` that gives the frozen model's standardised states."""

    def __init__(self, settings: Pretrained, tokens: Tokens, words: list[int]) -> None:
        self._tokens = tokens
        self._device = settings.device
        self._body: Body | None
        self._body, self.words = load(settings, tokens, words, 2048)
        self.width = self._body.width
        self.digest = tokens.digest + digest_of(self._body, self.words)
        self.settings = tokens.settings
        self.key = f"{tokens.key} {self.digest}"
        texts = [f"{opening} {claim}." for opening, claim in itertools.product(_OPENINGS, _CLAIMS)]
        states = self._raw(np.array(texts))
        self.mean = states.mean(axis=0)
        variances = states.var(axis=0)
        # A number that hardly varies among these must not be blown up.
        self.scale = np.sqrt(variances + variances.mean() / 10 + 1e-12)

    def __getstate__(self) -> dict[str, Any]:
        """A cluster's actors get rows that have been read, and need no model."""
        return vars(self) | {"_body": None}

    @usual_settings()
    def _raw(self, texts: Array) -> Array:
        assert self._body is not None
        with torch.no_grad():
            return self._body(torch.from_numpy(self._tokens(texts)).to(self._device)).cpu().numpy()

    def __call__(self, texts: Array) -> Array:
        # Equal texts get equal bits, whatever they are read with.
        places: dict[str, int] = {}
        rows = [places.setdefault(text, len(places)) for text in texts.tolist()]
        return (self._raw(np.array(list(places), object))[rows] - self.mean) / self.scale


def _zeros(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    for part in layer.parameters():
        nn.init.zeros_(part)
    return layer


class _Adapted(nn.Module):
    """A bottleneck adapter on a text's state, with a linear part for the other columns. At first it changes nothing."""

    def __init__(self, reader: States, others: int, outputs: int) -> None:
        super().__init__()
        rank = min(outputs, 16)
        self._others = others
        self.down = _zeros(reader.width, rank)
        self.up = nn.Linear(rank, reader.width, bias=False)
        # Under a language model's own head, a linear adapter with a fixed way up learns best from scalars.
        self.bend = nn.Identity() if reader.words else nn.Tanh()
        self.up.requires_grad_(reader.words is None)
        self.head = reader.words or nn.Linear(reader.width, outputs)
        self.columns = _zeros(others, outputs) if others else None
        self._scaling = (torch.from_numpy(reader.mean), torch.from_numpy(reader.scale)) if reader.words else (0, 1)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        others, states = rows.tensor_split([self._others], dim=1)
        mean, scale = self._scaling
        adapted = states + self.up(self.bend(self.down(states)))
        outputs = self.head(mean + scale * adapted)
        return outputs + self.columns(others) if self.columns else outputs


class _Whole(nn.Module):
    """A whole language model with a head, and a linear part for the other columns."""

    def __init__(self, body: Body, words: WordHead | None, others: int, outputs: int) -> None:
        super().__init__()
        self.body = body
        self.head = words or _zeros(body.width, outputs)
        self._others = others
        self.columns = _zeros(others, outputs) if others else None

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        others, tokens = rows.tensor_split([self._others], dim=1)
        outputs = self.head(self.body(tokens))
        return outputs + self.columns(others) if self.columns else outputs


def _word_ids(settings: Pretrained, schema: Schema, tokens: Tokens) -> list[int]:
    """The token id of each class's word, in the order of the classes."""
    words = dict(settings.words)  # type: ignore[arg-type]
    if not words:
        return []
    classes = schema.classes or []
    places = places_among(classes, list(words)).tolist()
    if sorted(places) != list(range(len(classes))) or len(set(words.values())) < len(words):
        raise SettingError("words", f"must give a different word for each of the classes, which are {classes[:20]}.")
    return [tokens.word(word) for _, word in sorted(zip(places, words.values(), strict=True))]


@usual_settings()
def build(settings: Pretrained, schema: Schema) -> Network:
    tokens = Tokens(settings)
    head = usual_task(schema)
    words = _word_ids(settings, schema, tokens)
    network: Network
    if settings.tune == "all":

        def whole() -> nn.Module:
            body, word_head = load(settings, tokens, words, 512)
            module = _Whole(body, word_head, schema.width, head.outputs)
            return module.requires_grad_(False).to(settings.device)

        return LoggedNetwork(whole, head, tokens)
    reader = States(settings, tokens, words)
    width = schema.width + reader.width
    if settings.tune == "head":
        network = DenseNetwork([width, head.outputs], head, l2=settings.l2)
    else:
        module = seeded(lambda: _Adapted(reader, schema.width, head.outputs), 0).eval()
        network = TorchNetwork(module, schema, (width,), settings.l2, width=width)
    network.reader = reader
    return network
