"""The policies that are timed. All have seeded weights, and pretrained encoders if any."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Case:
    name: str
    policy: str
    # "demo" or "paper": the targets that it is held to.
    size: str
    preset: str = "paper"
    settings: dict = field(default_factory=dict)
    cameras: int = 2
    image_size: tuple | None = None
    source_size: tuple | None = None
    # How many turns each contender gets, and the plan cycles in a turn.
    turns: int = 6
    cycles: int = 1


SMALL = {"size": "demo", "preset": "demo", "turns": 20, "cycles": 20}
DDIM = {"sampler.kind": "ddim", "sampler.steps": "10"}

CASES = {
    case.name: case
    for case in [
        Case("recat-demo", "recat", **SMALL),
        Case("memoact-demo", "memoact", **SMALL),
        Case("recat-paper", "recat", "paper"),
        Case("memoact-ddpm", "memoact", "paper", turns=3),
        Case("memoact-ddim", "memoact", "paper", settings=DDIM),
        Case("act", "act", "paper", turns=10),
        # Nothing was tuned on these two.
        Case(
            "recat-3-cameras",
            "recat",
            "paper",
            settings={
                "backbone": "facebook/dinov2-small",
                "text_encoder": "google-t5/t5-small",
                "width": "320",
                "heads": "5",
                "ffn_width": "1280",
                "windows": "4,3",
                "horizon": "20",
                "execute": "5",
                "memory.rule": "gdn2",
            },
            cameras=3,
            image_size=(168, 126),
        ),
        Case(
            "memoact-1-camera",
            "memoact",
            "paper",
            settings={
                "backbone": "facebook/dinov2-small",
                "width": "384",
                "ffn_width": "1536",
                "unet.widths": "192,384,768",
                "horizon": "24",
            },
            cameras=1,
            image_size=(252, 196),
        ),
    ]
}

# These are run only by name: one to test the benchmark, and one to load the daemon.
OTHERS = {
    "tiny": Case("tiny", "recat", "demo", "tiny", turns=2, cycles=2),
    "recat-vga": Case("recat-vga", "recat", "demo", "demo", source_size=(640, 480)),
}
EVERY = CASES | OTHERS
