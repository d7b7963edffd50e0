"""A pretrained language model, as a model of a table with text."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from frugalfed.core import checks
from frugalfed.core.errors import SettingError
from frugalfed.core.extras import optional
from frugalfed.core.network import Network
from frugalfed.data.schema import Schema


@dataclass(frozen=True)
class Pretrained:
    """A pretrained language model that reads a table's text, and joins it to the other columns.

    docs/text.md says how to choose `tune`.

    Args:
        name: A model on the Hugging Face hub, or a folder. It must have safetensors weights. None of its code is run.
        tune: What is trained: a linear `head`, a small `adapter` above the last block, or `all` of the model.
        prompt: What the model reads, with `{text}` in it, and for a masked language model `{mask}`.
        words: For each label, the one word that the model should say there. Left out, a new head is trained.
        max_tokens: A longer text is cut, with a notice.
        device: `cpu`, or a GPU such as `cuda`.
        l2: Adds l2/2 ‖w‖² to the loss of a head or an adapter.
        revision: A branch, tag or commit on the hub. A run keeps the commit that it used, and loads that one again.

    Example:
        problem = ff.Learning(ff.read_table("reviews.csv", "stars", text="review"), ff.Pretrained("my/model"))
    """

    name: str
    _: KW_ONLY
    tune: str = "head"
    prompt: str | None = None
    words: Mapping[Any, str] | Sequence[Sequence[str]] = ()
    max_tokens: int = 128
    device: str = "cpu"
    l2: float = 0.0
    revision: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str | PathLike) or not str(self.name):
            raise SettingError("model", "needs the name of a pretrained model or its folder, as in hf:NAME.")
        object.__setattr__(self, "name", str(Path(self.name).resolve() if Path(self.name).is_dir() else self.name))
        checks.one_of("tune", self.tune, ("head", "adapter", "all"))
        checks.whole("max_tokens", self.max_tokens, 8, 8192)
        checks.positive("l2", self.l2, or_zero=True)
        if self.prompt is not None and (str(self.prompt).count("{text}") != 1 or self.prompt.count("{mask}") > 1):
            raise SettingError("prompt", "must have {text} once and {mask} at most once, as in '{text} It was{mask}.'")
        try:
            words = sorted([str(label), str(word)] for label, word in dict(self.words).items())  # type: ignore[arg-type]
        except (TypeError, ValueError):
            raise SettingError("words", f"must be a dictionary from labels to words, not {self.words!r}.") from None
        object.__setattr__(self, "words", words)
        if words and (self.prompt is None or self.tune == "head"):
            raise SettingError("words", "needs a prompt, and tune='adapter' or 'all'.")
        if self.l2 and self.tune == "all":
            raise SettingError("l2", "cannot go with tune='all'.")

    def build(self, schema: Schema) -> Network:
        if not schema.text:
            raise SettingError("text", "is needed: name the column that the pretrained model should read.")
        return optional("frugalfed.models.text_networks", "pretrained", "A pretrained model").build(self, schema)
