"""Every kind of memory, in Rust and in PyTorch, over long episodes."""

import shutil
from dataclasses import replace

import pytest
import small_policies as small
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch import nn

from tactus_policy import bank
from tactus_policy.errors import InputError
from tactus_policy.export import Bank, Cache, Carry, Euler, Language, Window

STEPS = 150
BANKS = {"memoact": (6, 8, 3), "fifo": (14, 0, 1), "merge-only": (0, 14, 1)}
WORDS = ["<unk>", "</s>", "<pad>", "fetch", "the", "block"]


class Everything(nn.Module):
    """Has every graph, and one memory of each kind. The bank holds the states."""

    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(len(WORDS), 4)
        self.see = nn.Linear(8 * 6 * 3 + 4 * 4 * 3, 4)
        self.mix = nn.Linear(4 + 4 + 3 * 4 + 14 * 3 + 14 + 3 + 2 * 4, 4)
        self.attend = nn.TransformerEncoderLayer(3, 1, 4, batch_first=True)
        self.squeeze = nn.Linear(9, 3)
        self.head = nn.Linear(4 + 3, 5 * 3)

    def instruct(self, tokens, mask):
        return {"goal": mask @ self.words(tokens)[0]}

    def encode(self, images, state, goal):
        pixels = torch.cat([image.flatten(1) for image in images.values()], 1)
        return {"z": self.see(pixels / 255) + goal, "token": state}

    def remember(self, z, h, cache, window, bank, bank_mask, echoes):
        recalled = (z @ cache.T).softmax(1) @ cache
        padding = torch.cat([bank_mask == 0, torch.tensor([False])])[None]
        tokens = torch.cat([bank, z[:, :3]])[None]
        attended = self.attend(tokens, src_key_padding_mask=padding)[0, -1]
        parts = [h, recalled, window, bank, bank_mask, attended, echoes]
        m = torch.tanh(z + self.mix(torch.cat([part.flatten() for part in parts])))
        return {"m": m, "h.next": m, "row": z, "echo": m.flip(1)}

    def summarise(self, tokens):
        return self.squeeze(tokens.view(1, 9))

    def time(self, time):
        return {"gain": time.cos()}

    def condition(self, m, state):
        return {"mean": self.head(torch.cat([m, state], 1)).view(1, 5, 3)}

    def denoise(self, x, mean, gain, goal, image_left_wrist):
        return gain * (mean - x) + goal.mean() + image_left_wrist.float().mean() / 255


def tokenizer():
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    made = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    made.pre_tokenizer = pre_tokenizers.Whitespace()
    ending = [("</s>", 1)]
    made.post_processor = processors.TemplateProcessing(
        "$A </s>", special_tokens=ending
    )
    # As a call with `truncation=True` leaves it.
    made.enable_truncation(2)
    return made


def write(
    folder, sizes=BANKS["memoact"], state=None, text="fetch the block", **options
):
    torch.manual_seed(0)
    model = Everything()
    summarise = model.summarise if sizes[2] > 1 else None
    roles = ("instruct", "encode", "remember", "time", "condition", "denoise")
    defaults = {
        **{role: getattr(model, role) for role in roles},
        "interface": replace(
            small.INTERFACE.normalised(action=([0.03, -0.1, 0.04], [0.5, 2, 0.02])),
            action_kind="delta",
            absolute=("gripper",),
        ),
        "example": small.example(STEPS, state, text),
        "language": Language(tokenizer(), length=6, pad=2, unknown=0),
        "memory": {
            "h": Carry("h.next", (1, 4)),
            "cache": Cache("row", (1, 4)),
            "window": Window("z", 3),
            "bank": Bank("token", *sizes, summarise),
            "echoes": Bank("echo", short=2, long=0, width=4),
        },
        "sampler": Euler(3),
        "stride": 2,
        "past": 1,
        "measures_time": False,
        "steps": STEPS,
    }
    return small.write(folder, **defaults | options)


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    folder = tmp_path_factory.mktemp("everything")
    write(folder)
    return folder


@pytest.fixture
def variant(everything, tmp_path):
    """Writes the policy to `tmp_path` with other settings."""
    with small.graphs_of(everything):
        yield lambda *sizes, **options: write(tmp_path, *sizes, **options)


@pytest.fixture
def copy(everything, tmp_path):
    return shutil.copytree(everything, tmp_path / "copy")


@pytest.mark.parametrize(
    ("kind", "merges"), [("memoact", 40), ("fifo", 0), ("merge-only", 136)]
)
def test_rust_equals_pytorch_with_every_memory_and_bank(
    variant, tactus, tmp_path, kind, merges
):
    ours, theirs = variant(BANKS[kind]), tactus("verify", tmp_path)

    assert (ours.steps, ours.plans, ours.merges) == (STEPS, 4, merges)
    assert (theirs["steps"], theirs["plans"], theirs["merges"]) == (STEPS, 4, merges)
    assert max(theirs["action_error"], theirs["feature_error"]) <= 1e-5


def test_bundle_holds_the_settings_and_the_whole_instruction(everything):
    manifest, reference = small.manifest(everything), small.reference(everything)
    timing, action = manifest["timing"], manifest["action"]

    assert (timing["stride"], timing["past"], timing["measures_time"]) == (2, 1, False)
    assert (action["kind"], action["absolute"]) == ("delta", ["gripper"])
    assert reference["tokens"].tolist() == [[3, 4, 5, 1, 2, 2]]
    assert {n for n in reference if n.startswith("feature.")} == {
        "feature.goal",
        "feature.m",
    }
    assert reference["plan_step"][-1] == STEPS - 1
    assert len(set(reference["merge.bank"].tolist())) > 5


def test_short_example_is_repeated_until_the_bank_has_merged(variant):
    report = variant(state=small.example(7).state, steps=None)

    assert (report.steps, report.merges) == (38, 3)


def test_reference_that_ends_before_the_merges_is_refused(variant):
    with pytest.raises(InputError, match=r"30 steps.*bank `bank`.*at least 38"):
        variant(steps=30)


def test_expected_features_go_into_the_reference_and_must_match(
    everything, variant, tmp_path
):
    scan = small.reference(everything)["feature.m"][:40, 0] + 2e-5
    variant(expected={"m": scan}, steps=None)
    assert small.reference(tmp_path)["feature.m"][:, 0].equal(scan)

    scan[9] += 0.01
    with pytest.raises(InputError, match=r"`m` is 0\.01 from `expected` at step 9"):
        variant(expected={"m": scan}, steps=None)
    with pytest.raises(InputError, match=r"`z`, but the features.*`goal`, `m`"):
        variant(expected={"z": scan}, steps=None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "Set the example's `instruction`"),
        ("fetch the cube", "does not know"),
        ("the " * 6, "7 tokens"),
    ],
)
def test_instruction_that_the_daemon_would_refuse_is_refused(variant, text, message):
    with pytest.raises(InputError, match=message):
        variant(text=text)


def fan(gaps):
    """Unit vectors, with these angles between neighbours."""
    angles = torch.tensor([0.0, *gaps]).cumsum(0)
    return torch.stack([angles.cos(), angles.sin(), 0 * angles], 1)


@pytest.mark.parametrize(("behind", "is_tie"), [(4e-6, True), (4e-5, False)])
def test_verify_follows_the_second_best_pair_only_in_a_near_tie(
    variant, tactus, rejected, tmp_path, monkeypatch, behind, is_tie
):
    # At the first merge, pair 2 is the most similar and pair 7 is `behind` it.
    gaps = [1.5 + 0.01 * step for step in range(17)]
    gaps[2], gaps[7] = 1.0, 1.0 + behind / 0.8415
    most_similar = bank._most_similar

    def rounded_otherwise(tokens, prefer, near_tie):
        return (
            7
            if tokens.equal(fan(gaps)[:14])
            else most_similar(tokens, prefer, near_tie)
        )

    monkeypatch.setattr(bank, "_most_similar", rounded_otherwise)
    variant(BANKS["merge-only"], state=fan(gaps), steps=18)

    if is_tie:
        report = tactus("verify", tmp_path)
        assert (report["merges"], report["near_ties"]) == (4, 1)
    else:
        message = rejected(tmp_path)
        assert "step 14: the memory `bank` merges tokens 2 and 3" in message
        assert "PyTorch merged tokens 7 and 8" in message


def keep_older(self, summary, prefer):
    tokens, place = self.long_tokens, bank.NO_MERGE
    if len(tokens) == self.long:
        place = bank._most_similar(torch.cat(tokens), prefer, self.near_tie)
        del tokens[place + 1]
    tokens.append(summary)
    return place


def nearest(tokens, *_):
    return int(tokens.diff(dim=0).norm(dim=1).argmin())


@pytest.mark.parametrize(
    ("owner", "name", "rule", "message"),
    [
        (bank, "_most_similar", lambda *_: 0, "the memory `bank` merges"),
        (bank, "_most_similar", nearest, "the memory `bank` merges"),
        (bank.TokenBank, "_keep", keep_older, "step 31: bank.bank differs"),
    ],
    ids=["oldest pair", "Euclidean distance", "no mean"],
)
def test_verify_catches_another_rule_for_merging(
    variant, rejected, tmp_path, monkeypatch, owner, name, rule, message
):
    monkeypatch.setattr(owner, name, rule)
    variant(steps=60)

    assert message in rejected(tmp_path)


def test_verify_catches_other_capacities(copy, rejected):
    with small.editing_manifest(copy) as manifest:
        manifest["memory"][3] |= {"short": 7, "long": 7}

    assert "step 7: bank.bank differs" in rejected(copy)


def test_verify_catches_inserting_before_retrieving(copy, rejected):
    with small.editing_reference(copy) as reference:
        reference["bank.bank"] = reference["bank.bank"].roll(-1, 0)

    assert "step 0: bank.bank differs" in rejected(copy)


@pytest.mark.parametrize(
    ("table", "key", "value"),
    [
        ("timing", "stride", 1),
        ("timing", "measures_time", True),
        ("action", "kind", "velocity"),
        ("action", "absolute", []),
    ],
)
def test_verify_catches_an_edit_that_no_arithmetic_shows(
    copy, rejected, table, key, value
):
    with small.editing_manifest(copy) as manifest:
        manifest[table][key] = value

    assert f"{table}.{key}: is" in rejected(copy)


def test_memoact_bank_has_the_papers_sizes_and_passes_gradients():
    tokens = torch.randn(37, 4, generator=torch.Generator().manual_seed(0))
    held = bank.TokenBank(4, 6, 8, 3, lambda group: group.mean(0, keepdim=True))
    sizes, merges = {}, []
    for count, token in enumerate(tokens.requires_grad_().split(1), 1):
        if held.insert(token) != bank.NO_MERGE:
            merges.append(count)
        sizes[count] = len(held.short_tokens), len(held.long_tokens)
    rows, mask = held.read()
    rows.sum().backward()

    assert [sizes[n] for n in (6, 7, 10, 30)] == [(6, 0), (4, 1), (4, 2), (6, 8)]
    assert merges == [bank.steps_for_merges(6, 8, 3, n) for n in (1, 2, 3)]
    assert merges == [31, 34, 37]
    assert mask.tolist() == [1] * 12 + [0] * 2
    assert (tokens.grad > 0).all()
