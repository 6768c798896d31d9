"""Fits a trained policy to a rig that names or frames the same things differently."""

from argparse import Namespace
from dataclasses import replace

from tactus_policy.data.layout import Column, check_names, read_cameras
from tactus_policy.interface import Channels, Interface, Observations


def on_rig(
    interface: Interface, sample: Observations, options: Namespace
) -> tuple[Interface, Observations]:
    """Applies --joints, --action-joints and --camera. The model's inputs keep their order."""
    state = _named(interface.state, "--joints", "state", options.joints)
    measured = dict(zip(interface.state.names, state.names, strict=True))
    following = tuple(measured.get(name, name) for name in interface.action.names)
    action = _named(
        interface.action,
        "--action-joints",
        "action",
        options.action_joints or following,
    )
    driven = dict(zip(interface.action.names, action.names, strict=True))

    before = {camera.name: camera for camera in interface.cameras}
    after = before | read_cameras(options.camera or (), before, sized=False)
    # A raw frame checks the preparation, so it serves only while that is the same.
    sources = {
        after[name].name: frame
        for name, frame in sample.sources.items()
        if replace(after[name], name=name) == before[name]
    }
    fitted = replace(
        interface,
        cameras=tuple(after.values()),
        state=state,
        action=action,
        absolute=tuple(driven[name] for name in interface.absolute),
    )
    return fitted, replace(sample, sources=sources)


def _named(
    channels: Channels, option: str, what: str, names: tuple[str, ...] | None
) -> Channels:
    column = Column(len(channels.names), channels.names)
    checked = check_names(option, what, column, names or channels.names)
    return replace(channels, names=checked)
