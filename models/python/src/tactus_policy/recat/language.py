"""The instruction: its text encoder, and what each frame takes from it."""

import hashlib
import json
from dataclasses import replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
from torch import Tensor, nn

from tactus_policy.errors import InputError
from tactus_policy.export import Language
from tactus_policy.layers import HIDDEN_SCORE
from tactus_policy.pretrained import check_folder, load_frozen, with_lora
from tactus_policy.recat.compressor import Compressor
from tactus_policy.recat.config import Config
from tactus_policy.recat.scan import NORM_EPS

WORDS = "words"
PAD, UNKNOWN = "[PAD]", "[UNK]"
# What a T5 computes depends on these, and its weights do not show them.
T5_TRAITS = ("dense_act_fn", "layer_norm_epsilon", "relative_attention_max_distance")


class TextEncoder(nn.Module):
    """Maps tokens and their mask, both [batch, length], to [batch, length, channels].

    What it gives for a token must not depend on the padding.
    """

    language: Language
    channels: int


class T5(TextEncoder):
    """The encoder of a T5 model, frozen but for its adapters."""

    def __init__(self, name: str, length: int, lora_rank: int) -> None:
        super().__init__()
        # Importing transformers takes seconds, which other models need not pay.
        from transformers import AutoConfig, AutoTokenizer, T5EncoderModel

        try:
            check_folder(name)
            config = AutoConfig.from_pretrained(
                name, dropout_rate=0.0, trust_remote_code=False
            )
            if config.model_type != "t5":
                raise ValueError(f"its model type is {config.model_type}")
            tokenizer: Any = AutoTokenizer.from_pretrained(name)
            # With no files to read, transformers makes one up that knows no word.
            if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
                raise ValueError("it has no tokenizer.json, or that cannot be fetched")
            model = load_frozen(
                T5EncoderModel,
                name,
                ("encoder.",),
                config=config,
                attn_implementation="eager",
            )
        except (OSError, ValueError, SafetensorError) as error:
            raise InputError(
                f"cannot load the text encoder {name}: {error}\n"
                "Give the hub name or folder of a T5 model, with its tokenizer."
            ) from error

        self.t5 = with_lora(model.encoder, lora_rank, ["q", "v"])
        self.channels = config.d_model
        self.language = Language(
            tokenizer, length, tokenizer.pad_token_id, tokenizer.unk_token_id
        )

        # Not of the tokenizer's file, whose form changes with the libraries' versions.
        words = json.dumps(tokenizer.get_vocab(), sort_keys=True).encode()
        self.traits = {
            "the tokenizer's vocabulary": hashlib.sha256(words).hexdigest()[:16],
            **{f"the text encoder's {key}": getattr(config, key) for key in T5_TRAITS},
        }

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        output = self.t5(input_ids=tokens, attention_mask=key_bias(mask))
        encoded: Tensor = output.last_hidden_state
        return encoded


class Words(TextEncoder):
    """A learned vector for each known word and for each place, for a few instructions."""

    def __init__(self, vocabulary: tuple[str, ...], length: int, channels: int) -> None:
        super().__init__()
        self.words = nn.Embedding(2 + len(vocabulary), channels)
        self.places = nn.Parameter(0.1 * torch.randn(length, channels))
        self.channels = channels
        self.language = Language(_word_tokenizer(vocabulary), length, pad=0, unknown=1)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        encoded: Tensor = self.words(tokens) + self.places
        return encoded


def _word_tokenizer(vocabulary: tuple[str, ...]) -> Any:
    """It ignores case and punctuation."""
    ids = {word: place for place, word in enumerate((PAD, UNKNOWN, *vocabulary))}
    tokenizer = Tokenizer(models.WordLevel(ids, UNKNOWN))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"\W+"), "removed")
    return tokenizer


def with_words_of(config: Config, instructions: list[str]) -> Config:
    if config.text_encoder != WORDS:
        return config
    tokenizer = _word_tokenizer(())
    words = {
        word
        for text in (*(config.vocabulary or ()), *instructions)
        for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(
            tokenizer.normalizer.normalize_str(text)
        )
    }
    return replace(config, vocabulary=tuple(sorted(words)))


class Prompt(NamedTuple):
    """All that depends on the instruction alone, in a row for each frame or for all.

    A frame's tokens are the cameras', the instruction's, the joints', and only then
    the padding. So no recurrent layer carries padding into `z`, which is read at the
    joints' token, and attention alone needs a mask.
    """

    queries: Tensor  # for the compressor
    text: Tensor  # [rows, length + 1, width], zero after the instruction
    place: Tensor  # [rows, length + 1, 1], one where the joints' token goes
    bias: Tensor  # [rows, 1, tokens, tokens], for the attention over a frame

    def take(self, rows: Tensor | slice) -> "Prompt":
        return Prompt(*(part[rows] for part in self))


class Instructor(nn.Module):
    """Turns an instruction's tokens into a `Prompt`."""

    def __init__(self, encoder: TextEncoder, width: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.norm = nn.RMSNorm(encoder.channels, NORM_EPS)
        self.embed = nn.Linear(encoder.channels, width)
        self.film = nn.Linear(encoder.channels, 2 * width)

    def forward(self, tokens: Tensor, mask: Tensor, compressor: Compressor) -> Prompt:
        """`mask` is one for a token and zero for the padding after them."""
        words = self.norm(self.encoder(tokens, mask))
        summary = (mask / mask.sum(1, keepdim=True))[:, None] @ words
        scale, shift = self.film(summary).chunk(2, -1)

        with_joints = F.pad(mask, (1, 0), value=1.0)
        bias = key_bias(F.pad(with_joints, (len(compressor.slots), 0), value=1.0))
        return Prompt(
            queries=compressor.ask(1 + scale, shift),
            text=F.pad(self.embed(words) * mask[..., None], (0, 0, 0, 1)),
            place=(with_joints - F.pad(mask, (0, 1)))[..., None],
            # ONNX Runtime's attention wants a row for each query.
            bias=bias.expand(-1, -1, bias.shape[-1], -1),
        )

    def tokenise(self, instructions: list[str | None]) -> tuple[Tensor, Tensor]:
        """The tokens and their mask, on this module's device."""
        rows = [self.encoder.language.encode(text) for text in instructions]
        tokens, mask = (torch.cat([r[key] for r in rows]) for key in ("tokens", "mask"))
        device = self.embed.weight.device
        return tokens.to(device), mask.to(device)


def make_instructor(config: Config) -> Instructor | None:
    if config.text_encoder is None:
        return None
    length = config.instruction_length
    encoder = (
        Words(config.vocabulary or (), length, config.width)
        if config.text_encoder == WORDS
        else T5(config.text_encoder, length, config.text_lora_rank)
    )
    return Instructor(encoder, config.width)


def key_bias(mask: Tensor) -> Tensor:
    """A mask [batch, keys] as what attention adds to its scores."""
    return (HIDDEN_SCORE * (1 - mask))[:, None, None]
