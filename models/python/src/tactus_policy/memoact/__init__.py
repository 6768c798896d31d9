"""MemoAct: a diffusion policy with a short and a long bank of memories."""

from tactus_policy.memoact.config import MemoryConfig
from tactus_policy.memoact.consolidation import Consolidation

__all__ = ["Consolidation", "MemoryConfig"]
