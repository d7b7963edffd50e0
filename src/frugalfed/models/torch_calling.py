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
    """Turns a batch of flat rows into a module's arguments, and its result into logits.

    Attributes:
        shape: One row's shape, for a module with one input.
        parts: Or else each input's name, and the places of its numbers in a row.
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
            found = module(**given) if self.keywords else module(given)
        else:
            found = module((rows.long() if self.whole[0] else rows).view(len(rows), *self.shape))
        if isinstance(found, Mapping) and "logits" in found:
            return found["logits"]
        return (
            found[0]
            if isinstance(found, tuple | list) and not hasattr(found, "logits")
            else getattr(found, "logits", found)
        )

    def __call__(self, module: Callable[..., Any], rows: torch.Tensor) -> torch.Tensor:
        found = self.result(module, rows).reshape(len(rows), -1)
        if self.last:
            found = found.clamp_min(_TINY).log() - ((1 - found).clamp_min(_TINY).log() if self.last == "Sigmoid" else 0)
        return nn.functional.pad(found, (1, 0)) if self.one_logit else found


def trial_rows(schema: Schema, width: int) -> torch.Tensor:
    """Two rows like those to come. Standardised ones have negative numbers, which no table of embeddings takes."""
    return torch.tensor([[1.0], [-1.5 if schema.encoded else 0.0]]).repeat(1, width)


def _candidates(schema: Schema, width: int, shape: tuple[int, ...] | None) -> Iterator[Calling]:
    kinds, image = (False,) if schema.encoded else (False, True), schema.image
    for own in [shape] if shape else filter(None, [image, (width,), image[1:] if image and image[0] == 1 else None]):
        yield from (Calling(tuple(own), whole=(whole,)) for whole in kinds)
    places: dict[str, Any] = {}
    for place, column in enumerate(schema.columns):
        if part := re.fullmatch(r"(.*)\[\d+\]", column.name):
            places.setdefault(part[1], []).append(place)
        else:
            places[column.name] = place
    if len(places) < len(schema.columns) == width and len(places) <= 6:
        for whole, keywords in itertools.product(itertools.product(kinds, repeat=len(places)), (True, False)):
            yield Calling(parts=tuple(places.items()), whole=whole, keywords=keywords)


def _last_activation(found: torch.Tensor) -> str | None:
    step = found.grad_fn
    while step is not None and step.name().startswith(_RESHAPING):
        step = step.next_functions[0][0]
    return next((name for name in ("Softmax", "Sigmoid") if step and step.name().startswith(name)), None)


def calling_of(module: nn.Module, schema: Schema, width: int, shape: tuple[int, ...] | None) -> Calling:
    """The first way that works, with `module` in eval mode."""
    outputs, complaints = len(schema.classes or "1"), []
    for calling in _candidates(schema, width, shape):
        try:
            with torch.enable_grad():
                found = calling.result(module, trial_rows(schema, width))
        except Exception as error:
            given = (
                f"the inputs {', '.join(dict(calling.parts))}"
                if calling.parts
                else f"a batch of shape {(2, *calling.shape)}"
            )
            complaints.append(f"cannot take {given}: {str(error).rstrip('.')}")
            continue
        if (
            isinstance(found, torch.Tensor)
            and found.shape[:1] == (2,)
            and found.numel() in {2 * outputs, 2 if outputs == 2 else 0}
            and found.is_floating_point()
        ):
            last = _last_activation(found) if schema.classes else None
            return replace(calling, last=last, one_logit=found.numel() < 2 * outputs)
        given = (
            f"{found.dtype} of shape {tuple(found.shape)}"
            if isinstance(found, torch.Tensor)
            else f"a {type(found).__name__}"
        )
        complaints.insert(0, f"gives {given} for a batch of 2, where a real tensor of shape (2, {outputs}) is needed")
    looks_up = schema.encoded and any(isinstance(part, nn.Embedding | nn.EmbeddingBag) for part in module.modules())
    raise InputError(
        f"The module {complaints[0]}. "
        + (
            "Inputs are standardised, which spoils token ids. Read them with encode=False."
            if looks_up
            else "If a row has another shape, give it as input_shape."
        )
    )
