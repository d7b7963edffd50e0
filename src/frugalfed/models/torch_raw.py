"""A trained module with its scaling in front, for users to take away."""

import re

import torch
from torch import nn

from frugalfed.core.errors import InputError
from frugalfed.data.missing_codes import code_key, codes_of
from frugalfed.data.schema import Number, Schema
from frugalfed.models.torch_calling import Calling


class TakingRawRows(nn.Module):
    """A trained module that takes rows in the user's units, with NaN for a gap.

    It gives logits, or for regression numbers in the label's units.
    """

    def __init__(self, module: nn.Module, calling: Calling, schema: Schema) -> None:
        super().__init__()
        not_numbers = [*schema.text, *(column.name for column in schema.columns if not isinstance(column, Number))]
        if not_numbers:
            raise InputError(f"The column {not_numbers[0]!r} is text, which a tensor cannot hold. Use `predict`.")
        columns = [column for column in schema.columns if isinstance(column, Number)]
        self.module = module
        self._calling = calling
        self._label = None if schema.classes else schema.label
        self._width = schema.array_width or len(columns)
        if len(columns) < self._width:
            # An array's constant columns were left out, and the rest are named after their places.
            self._places = [int(re.sub(r"\D", "", column.name)) for column in columns]
        else:
            self._places = list(range(len(columns)))
        self._codes = [
            (place, code)
            for place, column in enumerate(columns)
            for code in map(code_key, codes_of(schema.missing, column.name))
            if isinstance(code, float)
        ]
        self._inputs = [2 * place + flag for place, column in enumerate(columns) for flag in range(column.width)]
        scaling = [(column.mean, column.scale) for column in columns]
        self._means, self._scales = torch.tensor(scaling, dtype=torch.float64).T

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        rows = rows.reshape(len(rows), -1)
        if rows.shape[1] != self._width:
            raise InputError(f"The model takes {self._width} numbers a row, and not {rows.shape[1]}.")
        rows = rows[:, self._places]
        scaled = (rows - self._means.to(rows.device)) / self._scales.to(rows.device)
        for place, code in self._codes:
            scaled[rows[:, place] == code, place] = torch.nan
        inputs = torch.stack([scaled.nan_to_num(), scaled.isnan()], dim=2).flatten(1)[:, self._inputs].float()
        outputs = self._calling(self.module, inputs)
        return outputs if self._label is None else outputs.double() * self._label.scale + self._label.mean
