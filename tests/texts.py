"""A tiny language model, and reviews that it can read."""

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
WORDS = [*SPECIAL, "good", "bad", "it", "was", "the", "film", "plot", "very", ".", "secret"]
PROMPT = {"prompt": "{text} it was {mask} .", "words": {"no": "bad", "yes": "good"}}


def saved_model(folder, kind="Bert", seed=0, spread=0.1):
    plain = Tokenizer(models.WordLevel({word: place for place, word in enumerate(WORDS)}, "[UNK]"))
    plain.pre_tokenizer = pre_tokenizers.Whitespace()
    plain.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", special_tokens=[("[CLS]", 2), ("[SEP]", 3)])
    special = dict(zip(("pad_token", "unk_token", "cls_token", "sep_token", "mask_token"), SPECIAL, strict=True))
    transformers.PreTrainedTokenizerFast(tokenizer_object=plain, **special).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 40}
    config = getattr(transformers, f"{kind}Config")(
        vocab_size=len(WORDS), initializer_range=spread, intermediate_size=16, **sizes
    )
    torch.manual_seed(seed)
    model = (transformers.AutoModelForCausalLM if kind == "GPT2" else transformers.AutoModelForMaskedLM).from_config(
        config
    )
    # As after pretraining, opposite words lie opposite each other.
    table = model.get_input_embeddings().weight.data
    table[5], table[6] = 10 * table[5], -10 * table[5]
    model.save_pretrained(folder)
    return folder


def reviews(seed=0, rows=120):
    rng, labels = np.random.default_rng(seed), np.arange(rows) % 2
    texts = [
        " ".join([("bad", "good")[label], *rng.choice(["the", "film", "secret"], rng.integers(4))]) for label in labels
    ]
    return {"review": texts, "length": rng.normal(90, 20, rows), "liked": np.array(["no", "yes"])[labels]}
