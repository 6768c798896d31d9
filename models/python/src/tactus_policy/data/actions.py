"""Labels: the chunks of actions that the daemon turns back into the recorded targets."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tactus_policy.data.dataset import Entry
from tactus_policy.data.episodes import Joints, Rig
from tactus_policy.errors import InputError


def absolute_joints(joints: Joints, given: Sequence[str] | None) -> tuple[str, ...]:
    """The joints whose actions are positions in every kind: by default, grippers."""
    if given is None:
        pairs = zip(joints.names, joints.units, strict=True)
        return tuple(name for name, unit in pairs if unit == "m" or "gripper" in name)
    for name in set(given) - set(joints.names):
        raise InputError(
            f"there is no joint {name}. "
            f"Give --absolute some of {', '.join(joints.names)}, or none."
        )
    return tuple(name for name in joints.names if name in given)


@dataclass(frozen=True)
class Labels:
    """Turns actions of the kind `recorded` into chunks of the kind `kind`."""

    rig: Rig
    horizon: int
    kind: str = "absolute"
    recorded: str = "absolute"
    absolute: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        state, action = self.rig.state, self.rig.action
        measured = dict(zip(state.names, state.units, strict=True))
        for column in self.converted:
            name, unit = action.names[column], action.units[column]
            if measured.get(name) != unit:
                raise InputError(
                    f"the actions of {name} count from its position, but the state has "
                    f"no {name} in {unit}. Give both the same names with --joints, or "
                    "list it in --absolute."
                )

    @property
    def converted(self) -> list[int]:
        """The columns of the actions that are not positions throughout."""
        if self.kind == self.recorded == "absolute":
            return []
        names = self.rig.action.names
        return [i for i, name in enumerate(names) if name not in self.absolute]

    def chunks(self, episode: Entry, ticks: Tensor) -> Tensor:
        """[ticks, horizon, joints], in joint units. Past the end, the arm holds still."""
        rows = (ticks - episode.first_action)[:, None] + torch.arange(self.horizon)
        held = rows.clamp(max=len(episode.actions) - 1)
        chunks = episode.actions[:][held]
        columns = self.converted
        if not columns:
            return chunks

        names = [self.rig.action.names[column] for column in columns]
        joints = episode.state[:][:, [self.rig.state.names.index(n) for n in names]]
        now, actions = joints[ticks, None], chunks[..., columns]

        # Every kind passes through the targets' distances from the joints now.
        if self.recorded == "absolute":
            distances = actions - now
        elif self.recorded == "relative":
            # Each was recorded from the joints at its own tick.
            distances = actions + (joints[held + episode.first_action] - now)
        else:
            moves = actions * (rows == held)[..., None]
            distances = moves.cumsum(1) / self._per_move(self.recorded)

        if self.kind == "absolute":
            chunks[..., columns] = now + distances
        elif self.kind == "relative":
            chunks[..., columns] = distances
        else:
            moves = distances.diff(dim=1, prepend=torch.zeros_like(now))
            chunks[..., columns] = moves * self._per_move(self.kind)
        return chunks

    def _per_move(self, kind: str) -> float:
        return self.rig.rate_hz if kind == "velocity" else 1.0
