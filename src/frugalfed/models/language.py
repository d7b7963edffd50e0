"""Load a language model, split texts into its tokens, and turn each text into one vector, its state."""

import copy
import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import nn

from frugalfed.core.environment import variables_set
from frugalfed.core.errors import InputError, SettingError
from frugalfed.core.notices import counted, warn
from frugalfed.core.types import Array
from frugalfed.models.pretrained import Pretrained
from frugalfed.models.torch_tools import GLOBAL_STATE, seeded

# Fills a row of tokens after its text.
NO_TOKEN = -1
_LONGEST_TOKEN = 100


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the library's progress bars and its report on unused weights."""
    logging = transformers.utils.logging
    level = logging.get_verbosity()
    bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """Explain a failure to load. Threads take turns, since these settings are the whole process's."""
    try:
        # The library would otherwise have a service convert other weights, and load the unreviewed result.
        with GLOBAL_STATE, _quietly(), variables_set(DISABLE_SAFETENSORS_CONVERSION="1"):
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot load the model {name!r}. It must be a folder or a name on the Hugging Face hub, with safetensors "
            f"weights and no code of its own. {str(error).strip().splitlines()[0][:300]}"
        ) from error


def _at_its_commit(settings: Pretrained) -> Pretrained:
    """The hub's cache keeps a file in a folder that is named after its commit."""
    if Path(settings.name).is_dir():
        return settings
    config = transformers.utils.cached_file(settings.name, "config.json", revision=settings.revision)
    return replace(settings, revision=Path(str(config)).parent.name)


class Tokens:
    """A text reader that puts each text into the prompt, and gives a row of `width` token ids for it."""

    def __init__(self, settings: Pretrained) -> None:
        with _loading(settings.name):
            self.settings = _at_its_commit(settings)
            options = {"trust_remote_code": False, "revision": self.settings.revision}
            tokenizer = transformers.AutoTokenizer.from_pretrained(settings.name, **options)
            self.tokenizer = tokenizer
            self.config = transformers.AutoConfig.from_pretrained(settings.name, **options)
        prompt = settings.prompt or "{text}"
        self.prompted = settings.prompt is not None
        self.mask = tokenizer.mask_token_id if "{mask}" in prompt else None
        if "{mask}" in prompt and self.mask is None:
            raise SettingError(
                "prompt",
                f"has {{mask}}, but {settings.name} has no mask token. End the prompt where the word should come.",
            )
        self._before, self._after = prompt.replace("{mask}", tokenizer.mask_token or "").split("{text}")
        self.width = min(
            settings.max_tokens, tokenizer.model_max_length, getattr(self.config, "max_position_embeddings", 2**20) - 2
        )
        # A cut text may take a token or two more where it meets the prompt.
        self._room = self.width - len(tokenizer(self._before + self._after)["input_ids"]) - 2
        if self._room < 1:
            raise SettingError("prompt", f"leaves no room for the text in {self.width} tokens. Raise max_tokens.")
        self._special = re.compile("|".join(map(re.escape, tokenizer.all_special_tokens)) or "$^")
        self.key = f"{settings.name} {settings.prompt} {self.width}"
        self._cut = 0
        self.digest = hashlib.sha256(str(sorted(tokenizer.get_vocab().items())).encode()).hexdigest()

    def __call__(self, texts: Array) -> Array:
        rows = np.full((len(texts), self.width), NO_TOKEN, np.float32)
        cut_before = self._cut
        for start in range(0, len(texts), 1024):
            for row, ids in enumerate(self._ids(texts[start : start + 1024].tolist()), start):
                # A model needs one token, even for no text.
                rows[row, : max(len(ids), 1)] = ids or self.tokenizer.eos_token_id or 0
        if self._cut > cut_before and (len(texts) > 1 or not cut_before):
            warn(f"Cut {counted(self._cut - cut_before, 'text')} to fit {self.width} tokens. `max_tokens` sets that.")
        return rows

    def _ids(self, texts: list[str]) -> list[list[int]]:
        """Each text's token ids, with the prompt around it. A long text is cut."""
        # A text that spells a special token, such as the mask, must not be taken for one.
        texts = [self._special.sub(" ", text[: _LONGEST_TOKEN * self.width]).strip() for text in texts]
        spans = self.tokenizer(
            texts, add_special_tokens=False, return_offsets_mapping=True, truncation=True, max_length=self._room + 1
        )["offset_mapping"]
        self._cut += sum(len(offsets) > self._room for offsets in spans)
        texts = [
            text[: offsets[self._room][0]].rstrip() if len(offsets) > self._room else text
            for text, offsets in zip(texts, spans, strict=True)
        ]
        return self.tokenizer(
            [self._before + text + self._after for text in texts], truncation=True, max_length=self.width
        )["input_ids"]

    def word(self, word: str) -> int:
        """The id of a word that is a single token."""
        ids = self.tokenizer(" " + word.strip(), add_special_tokens=False)["input_ids"]
        if len(ids) != 1 or ids[0] == self.tokenizer.unk_token_id:
            raise SettingError("words", f"has {word!r}, which is not one token of this model. Choose a commoner word.")
        return ids[0]


class Body(nn.Module):
    """A language model without its head, which turns each row of tokens into one state.

    With a prompt, that is the state at the mask, or at the last token if there is no mask. Without a prompt, it is
    the mean over all tokens.
    """

    def __init__(self, model: nn.Module, tokens: Tokens, tokens_at_once: int) -> None:
        super().__init__()
        self.model = model
        self._tokens_at_once = tokens_at_once
        self.width = tokens.config.hidden_size
        self._mask = tokens.mask
        self._prompted = tokens.prompted
        self._padding = tokens.tokenizer.pad_token_id or 0

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        """Texts of about one length go together, so that little is spent on padding."""
        lengths = (rows != NO_TOKEN).sum(dim=1)
        states = rows.new_empty((len(rows), self.width))
        order = lengths.argsort(descending=True, stable=True)
        while len(order):
            longest = int(lengths[order[0]])
            batch, order = order.tensor_split([max(self._tokens_at_once // longest, 1)])
            ids = rows[batch, :longest].long()
            present = ids != NO_TOKEN
            hidden = self.model(input_ids=ids.where(present, self._padding), attention_mask=present.long())[0]
            if self._prompted:
                places = lengths[batch] - 1 if self._mask is None else (ids == self._mask).long().argmax(dim=1)
                present = nn.functional.one_hot(places, longest)
            states[batch] = (hidden * present[..., None]).sum(dim=1) / present.sum(dim=1, keepdim=True)
        return states


class _Given(nn.Module):
    """A stand-in for a model's body, which hands on the states that it is given."""

    def forward(self, *_: Any, inputs_embeds: torch.Tensor, **__: Any) -> Any:
        return transformers.modeling_outputs.BaseModelOutputWithPastAndCrossAttentions(inputs_embeds)


class WordHead(nn.Module):
    """A language model's own head, for a few words only."""

    def __init__(self, model: Any, words: Sequence[int]) -> None:
        super().__init__()
        all_words = model.get_output_embeddings()
        few_words = nn.Linear(all_words.in_features, len(words))
        few_words.weight.data = all_words.weight.data[list(words)]
        few_words.bias.data = torch.zeros(len(words)) if all_words.bias is None else all_words.bias.data[list(words)]
        self.model = copy.deepcopy(model, {id(model.base_model): _Given(), id(all_words): few_words})

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return self.model(inputs_embeds=states[:, None]).logits[:, 0]


def load(
    settings: Pretrained, tokens: Tokens, words: Sequence[int], tokens_at_once: int
) -> tuple[Body, WordHead | None]:
    """Load the body onto the settings' device, and a head for any `words`. Both are float32, with dropout off."""
    kind = transformers.AutoModel
    if words:
        kind = transformers.AutoModelForCausalLM if tokens.mask is None else transformers.AutoModelForMaskedLM
    options = {"use_safetensors": True, "trust_remote_code": False, "dtype": torch.float32, "output_loading_info": True}
    with _loading(settings.name):
        model, report = seeded(
            lambda: kind.from_pretrained(settings.name, revision=tokens.settings.revision, **options), 0
        )
    if missing := [name for name in sorted(report["missing_keys"]) if "pooler" not in name]:
        needed = "label words need" if words else "its class needs"
        raise InputError(f"The model {settings.name!r} lacks weights that {needed}, such as {missing[0]}.")
    model.config.use_cache = False
    if getattr(model.base_model, "pooler", None) is not None:
        model.base_model.pooler = None
    head = seeded(lambda: WordHead(model, words), 0).eval() if words else None
    body = Body(model.get_encoder() if model.config.is_encoder_decoder else model.base_model, tokens, tokens_at_once)
    try:
        return body.eval().requires_grad_(False).to(settings.device), head and head.requires_grad_(False)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise SettingError("device", f"is {settings.device!r}, which PyTorch cannot use here: {error}") from None
