"""Find out how a user's module wants its inputs, and what its outputs are."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from frugalfed.core.errors import InputError
from frugalfed.data.schema import Schema

_RESHAPING = ("View", "Squeeze", "Unsqueeze", "Reshape", "Clone", "ToCopy")
_TINY = 1e-30


@dataclass(frozen=True)
class Calling:
    """A way to call a module: how a batch of flat rows becomes its arguments, and its result becomes logits.

    Attributes:
        shape: One row's shape, for a module with one input.
        parts: For a module with named inputs, each one's name and the places of its numbers in a row.
        whole: For each input, whether it is of integers.
        keywords: Whether named inputs are arguments of their own, or one dictionary.
        last: The activation that the module ends in, which is undone: `Softmax` or `Sigmoid`.
        one_logit: Whether one output stands for two classes.
    """

    shape: tuple[int, ...] = ()
    parts: tuple[tuple[str, Any], ...] = ()
    whole: tuple[bool, ...] = (False,)
    keywords: bool = True
    last: str | None = None
    one_logit: bool = False

    def result(self, module: Callable[..., Any], rows: torch.Tensor) -> Any:
        if self.parts:
            given = {
                name: rows[:, at].long() if whole else rows[:, at]
                for (name, at), whole in zip(self.parts, self.whole, strict=True)
            }
            returned = module(**given) if self.keywords else module(given)
        else:
            returned = module((rows.long() if self.whole[0] else rows).view(len(rows), *self.shape))
        if isinstance(returned, Mapping) and "logits" in returned:
            return returned["logits"]
        if isinstance(returned, tuple | list) and not hasattr(returned, "logits"):
            return returned[0]
        return getattr(returned, "logits", returned)

    def __call__(self, module: Callable[..., Any], rows: torch.Tensor) -> torch.Tensor:
        outputs = self.result(module, rows).reshape(len(rows), -1)
        if self.last:
            log_complement = (1 - outputs).clamp_min(_TINY).log() if self.last == "Sigmoid" else 0
            outputs = outputs.clamp_min(_TINY).log() - log_complement
        return nn.functional.pad(outputs, (1, 0)) if self.one_logit else outputs


def trial_rows(schema: Schema, width: int) -> torch.Tensor:
    """Two rows like those to come. Standardised ones have negative numbers, which no table of embeddings takes."""
    return torch.tensor([[1.0], [-1.5 if schema.encoded else 0.0]]).repeat(1, width)


def _row_shapes(image: tuple[int, ...] | None, width: int) -> Iterator[tuple[int, ...]]:
    """The shapes to try for one row: an image, a flat row, and an image without its only channel."""
    if image:
        yield image
    yield (width,)
    if image and image[0] == 1:
        yield image[1:]


def _candidates(schema: Schema, width: int, shape: tuple[int, ...] | None) -> Iterator[Calling]:
    # Only rows that are not standardised can be integers.
    kinds = (False,) if schema.encoded else (False, True)
    for row_shape in [shape] if shape else _row_shapes(schema.image, width):
        yield from (Calling(tuple(row_shape), whole=(whole,)) for whole in kinds)
    # Columns such as ids[0] and ids[1] make up one named input.
    places: dict[str, Any] = {}
    for place, column in enumerate(schema.columns):
        if part := re.fullmatch(r"(.*)\[\d+\]", column.name):
            places.setdefault(part[1], []).append(place)
        else:
            places[column.name] = place
    if len(places) < len(schema.columns) == width and len(places) <= 6:
        for whole, keywords in itertools.product(itertools.product(kinds, repeat=len(places)), (True, False)):
            yield Calling(parts=tuple(places.items()), whole=whole, keywords=keywords)


def _last_activation(outputs: torch.Tensor) -> str | None:
    step = outputs.grad_fn
    while step is not None and step.name().startswith(_RESHAPING):
        step = step.next_functions[0][0]
    return next((name for name in ("Softmax", "Sigmoid") if step and step.name().startswith(name)), None)


def _inputs_in_words(calling: Calling) -> str:
    if calling.parts:
        return f"the inputs {', '.join(dict(calling.parts))}"
    return f"a batch of shape {(2, *calling.shape)}"


def _result_in_words(result: Any) -> str:
    if isinstance(result, torch.Tensor):
        return f"{result.dtype} of shape {tuple(result.shape)}"
    return f"a {type(result).__name__}"


def calling_of(module: nn.Module, schema: Schema, width: int, shape: tuple[int, ...] | None) -> Calling:
    """The first way of calling `module` that works. The module must be in eval mode."""
    outputs = len(schema.classes) if schema.classes else 1
    complaints = []
    for calling in _candidates(schema, width, shape):
        try:
            with torch.enable_grad():
                result = calling.result(module, trial_rows(schema, width))
        except Exception as error:
            complaints.append(f"cannot take {_inputs_in_words(calling)}: {str(error).rstrip('.')}")
            continue
        if (
            isinstance(result, torch.Tensor)
            and result.shape[:1] == (2,)
            and result.numel() in {2 * outputs, 2 if outputs == 2 else 0}
            and result.is_floating_point()
        ):
            last = _last_activation(result) if schema.classes else None
            return replace(calling, last=last, one_logit=result.numel() < 2 * outputs)
        given = _result_in_words(result)
        complaints.insert(0, f"gives {given} for a batch of 2, where a real tensor of shape (2, {outputs}) is needed")
    looks_up = schema.encoded and any(isinstance(part, nn.Embedding | nn.EmbeddingBag) for part in module.modules())
    if looks_up:
        advice = "Inputs are standardised, which spoils token ids. Read them with encode=False."
    else:
        advice = "If a row has another shape, give it as input_shape."
    raise InputError(f"The module {complaints[0]}. {advice}")
