"""A trained module with its scaling in front, for users to take away."""

import re

import torch
from torch import nn

from frugalfed.core.errors import InputError
from frugalfed.data.missing_codes import code_key, codes_of
from frugalfed.data.schema import Number, Schema
from frugalfed.models.torch_calling import Calling


class TakingRawRows(nn.Module):
    """Takes rows in the user's units, with NaN for a gap. Gives logits, or numbers in the label's units."""

    def __init__(self, module: nn.Module, calling: Calling, schema: Schema) -> None:
        super().__init__()
        if worded := [*schema.text, *(own.name for own in schema.columns if not isinstance(own, Number))]:
            raise InputError(f"The column {worded[0]!r} is text, which a tensor cannot hold. Use `predict`.")
        columns = [own for own in schema.columns if isinstance(own, Number)]
        self.module, self._calling, self._label = module, calling, None if schema.classes else schema.label
        self._width = schema.array_width or len(columns)
        # An array's constant columns were left out, and the rest are named after their places.
        places = (
            [int(re.sub(r"\D", "", own.name)) for own in columns] if len(columns) < self._width else range(len(columns))
        )
        self._places = list(places)
        self._codes = [
            (place, code)
            for place, own in enumerate(columns)
            for code in map(code_key, codes_of(schema.missing, own.name))
            if isinstance(code, float)
        ]
        self._inputs = [2 * place + flag for place, own in enumerate(columns) for flag in range(own.width)]
        self._means, self._scales = torch.tensor([(own.mean, own.scale) for own in columns], dtype=torch.float64).T

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        if (rows := rows.reshape(len(rows), -1)).shape[1] != self._width:
            raise InputError(f"The model takes {self._width} numbers a row, and not {rows.shape[1]}.")
        rows = rows[:, self._places]
        scaled = (rows - self._means.to(rows.device)) / self._scales.to(rows.device)
        for place, code in self._codes:
            scaled[rows[:, place] == code, place] = torch.nan
        inputs = torch.stack([scaled.nan_to_num(), scaled.isnan()], dim=2).flatten(1)[:, self._inputs].float()
        outputs = self._calling(self.module, inputs)
        return outputs if self._label is None else outputs.double() * self._label.scale + self._label.mean
