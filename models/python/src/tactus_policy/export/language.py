"""The tokenizer that a bundle carries, and the tokens of an instruction."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor

from tactus_policy.errors import InputError
from tactus_policy.export.limits import require, whole

FILE = "tokenizer.json"


@dataclass(frozen=True)
class Language:
    """Instructions of up to `length` tokens, padded with the id `pad`.

    `tokenizer` is one of `transformers` or `tokenizers`, or the path of a
    tokenizer.json. An instruction that needs the id `unknown` is refused.
    """

    tokenizer: Any
    length: int
    pad: int = 0
    unknown: int | None = None

    def __post_init__(self) -> None:
        whole("the language's length", self.length, 1, 512)
        last = self._own.get_vocab_size() - 1
        whole("the language's pad", self.pad, 0, last)
        if self.unknown is not None:
            whole("the language's unknown", self.unknown, 0, last)

    def encode(self, instruction: str | None) -> dict[str, Tensor]:
        """The inputs of `instruct`."""
        if not instruction or not instruction.strip():
            raise InputError(
                "a policy that reads language needs an example with an instruction. "
                "Set the example's `instruction`."
            )
        ids = self._own.encode(instruction).ids
        require(
            len(ids) <= self.length,
            f"the instruction {instruction!r} has {len(ids)} tokens, and the language's "
            f"length is {self.length}. Shorten one or raise the other.",
        )
        require(
            self.unknown not in ids,
            f"the tokenizer does not know all of {instruction!r}. Reword it.",
        )
        return {
            "tokens": torch.tensor([ids + [self.pad] * (self.length - len(ids))]),
            "mask": (torch.arange(self.length) < len(ids)).float()[None],
        }

    def write(self, folder: Path) -> None:
        (folder / FILE).write_text(self._own.to_str(), encoding="utf-8")

    def manifest(self) -> dict[str, Any]:
        keys = {"tokenizer": FILE, "length": self.length, "pad": self.pad}
        return keys if self.unknown is None else keys | {"unknown": self.unknown}

    @cached_property
    def _own(self) -> Any:
        """A copy, without the padding and truncation that its last use may have left."""
        given = getattr(self.tokenizer, "backend_tokenizer", self.tokenizer)
        try:
            if isinstance(given, Tokenizer):
                copy = Tokenizer.from_str(given.to_str())
            else:
                copy = Tokenizer.from_file(str(given))
        except Exception as error:  # `tokenizers` raises nothing more exact.
            raise InputError(
                f"cannot read a tokenizer from {given} ({error}). Give one of "
                "`transformers` or `tokenizers`, or the path of a tokenizer.json."
            ) from error
        copy.no_padding()
        copy.no_truncation()
        return copy
