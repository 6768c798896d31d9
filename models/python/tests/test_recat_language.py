"""ReCAT with T5, DINOv2 and adapters on both: in PyTorch, in training and in Rust."""

import json

import onnx
import pytest
import torch
from eager_recat import EagerPolicy
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from safetensors.torch import load_file
from test_dino import save_dino
from transformers import (
    AutoTokenizer,
    BertConfig,
    Dinov2Model,
    T5Config,
    T5EncoderModel,
)

from tactus_policy import settings, untrained
from tactus_policy.checkpoint import Checkpoint
from tactus_policy.errors import InputError
from tactus_policy.interface import Observations
from tactus_policy.pretrained import merged
from tactus_policy.recat.config import PRESETS
from tactus_policy.recat.export import export, scanned_features
from tactus_policy.recat.language import T5
from tactus_policy.recat.objective import Objective
from tactus_policy.training.example import TrainingExample

T5_SMALL = "google-t5/t5-small"
RED, BLUE = "Put the red block back.", "Take the blue cup to the tray and wait there."
# Accents whole and in parts, a ligature, a wide letter, and four kinds of space.
AWKWARD = (
    "  Déplace  le cafe\u0301,\tüber\u00a0the \ufb01rst \uff52ed pad… (don't!)?\n3.5%  "
)
# No adapter's rank is a size of anything else.
VISION_RANK, TEXT_RANK = 7, 11


@pytest.fixture(scope="module")
def changes(tmp_path_factory):
    """One export serves for the delta rule, the adaLN read, language and adapters."""
    dino = save_dino(
        tmp_path_factory.mktemp("dino"), hidden_size=24, num_hidden_layers=1
    )
    return {
        "backbone": str(dino),
        "text_encoder": T5_SMALL,
        "instruction_length": "40",
        "vision_lora_rank": str(VISION_RANK),
        "text_lora_rank": str(TEXT_RANK),
        "encoder.layers": "AM",
        "memory.layers": "MA",
        "memory.rule": "gdn2",
        "memory_read": "adaln",
        "decoder_blocks": "1",
        "execute": "12",
        "sampler_steps": "2",
    }


@pytest.fixture(scope="module")
def seeded(changes, photos):
    config, rig = settings.change(PRESETS["tiny"], changes), untrained.franka("tiny")
    return untrained.initialise(config, rig, photos, 1200, 0, instruction=AWKWARD)


@pytest.fixture(scope="module")
def exported(seeded, tmp_path_factory):
    folder = tmp_path_factory.mktemp("language") / "bundle"
    export(seeded.model, seeded.sample, folder, "language")
    return folder


def start_of(sample, instruction, ticks=4):
    return Observations(sample.images[:ticks], sample.state[:ticks], {}, instruction)


def actions(model, sample, instruction):
    z, m = scanned_features(model, start_of(sample, instruction)).values()
    noise = torch.randn(4, 16, 8, generator=torch.Generator().manual_seed(0))
    return model.plan(z, m, noise, model.schedule())


def test_instruction_changes_the_queries_the_tokens_and_the_actions(seeded):
    prompts = seeded.model.prompt([RED, BLUE])
    red, blue = (actions(seeded.model, seeded.sample, text) for text in (RED, BLUE))

    assert (prompts.queries[0] - prompts.queries[1]).abs().max() > 0.01
    assert (prompts.text[0, :3] - prompts.text[1, :3]).abs().max() > 0.01
    assert (red - blue).abs().max() > 0.01


def test_padding_changes_nothing(seeded):
    model, frames = seeded.model, start_of(seeded.sample, RED)

    def encode(tokens, mask):
        prompt = model.instructor(tokens, mask, model.compressor)
        return model.encode(frames.images, frames.state, prompt)

    tokens, mask = model.instructor.tokenise([RED])
    length = int(mask.sum())
    bare = encode(tokens[:, :length], mask[:, :length])
    torch.testing.assert_close(encode(tokens, mask), bare)
    torch.testing.assert_close(encode(tokens.where(mask > 0, 1234), mask), bare)


def test_text_encoder_is_the_one_in_transformers():
    padded = AutoTokenizer.from_pretrained(T5_SMALL)([RED, BLUE], padding=True)
    tokens, mask = map(torch.tensor, (padded.input_ids, padded.attention_mask))
    expected = T5EncoderModel.from_pretrained(T5_SMALL)(tokens, mask).last_hidden_state

    # New adapters add nothing, and training mode brings no dropout.
    found = T5(T5_SMALL, 32, TEXT_RANK).train()(tokens, mask.float())
    torch.testing.assert_close(found[mask > 0], expected[mask > 0])


def test_each_episode_of_a_batch_is_read_with_its_own_instruction(seeded):
    model, drawn = seeded.model, torch.tensor([1, 3])
    episodes = [start_of(seeded.sample, text) for text in (RED, BLUE)]
    batch = [
        TrainingExample(
            images=episode.images,
            state=model.interface.state.normalise(episode.state),
            drawn=drawn,
            chunks=torch.zeros(2, 16, 8),
            weights=torch.ones(2),
            instruction=episode.instruction,
            scene=torch.zeros(0),
        )
        for episode in episodes
    ]

    alone = [scanned_features(model, episode) for episode in episodes]
    expected = [torch.cat([one[name][drawn] for one in alone]) for name in ("z", "m")]
    torch.testing.assert_close(Objective(model, 0).features(batch), expected)


def test_training_moves_every_adapter_and_no_pretrained_weight(
    changes, recordings, policy, tmp_path
):
    options = [f"--set={key}={value}" for key, value in changes.items()]
    options += ["--preset", "tiny", "--steps", 3]
    options += ["--set=recipe.episodes_per_step=1", "--out", tmp_path / "trained"]
    policy("train", recordings, *options)
    trained = Checkpoint.load(tmp_path / "trained")

    originals = {
        "backbone.dino": Dinov2Model.from_pretrained(changes["backbone"]),
        "instructor.encoder.t5": T5EncoderModel.from_pretrained(T5_SMALL).encoder,
    }
    for part, original in originals.items():
        weights = trained.model.get_submodule(f"{part}.model").state_dict()
        adapters = [value for name, value in weights.items() if ".lora_B." in name]
        assert adapters
        assert all(adapter.any() for adapter in adapters)

        kept = {name.replace(".base_layer", ""): v for name, v in weights.items()}
        assert all(kept[name].equal(v) for name, v in original.state_dict().items())

    with min(recordings.glob("*.mcap")).open("rb") as file:
        header = json.loads(next(make_reader(file).iter_metadata()).metadata["json"])
    assert trained.sample.instruction == header["instruction"]


def test_rust_equals_the_scan_with_unmerged_adapters_over_1200_steps(
    seeded, exported, tactus
):
    report = tactus("verify", exported)
    assert (report["steps"], report["plans"]) == (1200, 100)
    assert report["action_error"] <= 1e-4
    assert report["feature_error"] <= 1e-4

    # The reference is the unmerged model's, and each set of adapters shows in it.
    model, sample = seeded.model, start_of(seeded.sample, AWKWARD)
    reference = load_file(exported / "reference.safetensors")["feature.z"][:4, 0]
    torch.testing.assert_close(scanned_features(model, sample)["z"], reference)
    for tuner in (model.backbone.dino, model.instructor.encoder.t5):
        tuner.disable_adapter_layers()
        without = scanned_features(model, sample)["z"]
        tuner.enable_adapter_layers()
        assert (without - reference).abs().max() > 1e-3


def test_graphs_hold_no_adapter_and_encode_holds_no_text_encoder(exported):
    graphs = {path.stem: onnx.load(path).graph for path in exported.glob("*.onnx")}
    weights = [weight for graph in graphs.values() for weight in graph.initializer]

    assert not [w.name for w in weights if "lora" in w.name]
    assert not [w.name for w in weights if {VISION_RANK, TEXT_RANK} & set(w.dims)]
    assert any(512 in weight.dims for weight in graphs["instruct"].initializer)
    assert not any(512 in weight.dims for weight in graphs["encode"].initializer)


def test_rust_tokenises_awkward_text_as_transformers_does(exported, tactus, tmp_path):
    expected = AutoTokenizer.from_pretrained(T5_SMALL)(
        AWKWARD, padding="max_length", max_length=40
    )
    tokens = load_file(exported / "reference.safetensors")["tokens"]
    # Every load, as in each `eval` below, compares Rust's tokens with these.
    assert tokens.tolist() == [expected.input_ids]

    def first_action(instruction, folder):
        options = ["--instruction", instruction, "--max-steps", 4, "--record", folder]
        tactus("eval", "--bundle", exported, *options)
        with next(folder.glob("*.mcap")).open("rb") as file:
            reader = make_reader(file, decoder_factories=[DecoderFactory()])
            *_, last = reader.iter_decoded_messages(["/action"])
        return torch.tensor(last.decoded_message.position)

    plain = "Déplace le café, über the first red pad... (don't!)? 3.5%"
    awkward, same, other = (
        first_action(text, tmp_path / str(index))
        for index, text in enumerate((AWKWARD, plain, BLUE))
    )
    assert awkward.equal(same)
    assert (awkward - other).abs().max() > 1e-4


@pytest.mark.parametrize(
    ("instruction", "message"),
    [("again " * 40, "41 tokens"), ("Take the 红 block", "does not know")],
)
def test_instruction_that_cannot_be_read_whole_is_refused(seeded, instruction, message):
    with pytest.raises(InputError, match=message):
        seeded.model.prompt([instruction])


@pytest.mark.parametrize(
    ("config", "message"), [(BertConfig, "type is bert"), (T5Config, "tokenizer")]
)
def test_folder_that_is_no_whole_t5_is_refused(config, message, tmp_path):
    config().save_pretrained(tmp_path)
    with pytest.raises(InputError, match=f"text encoder .*{message}"):
        T5(str(tmp_path), 32, lora_rank=0)


def test_checkpoint_refuses_another_tokenizer(photos, policy, tmp_path):
    t5, path = tmp_path / "t5", tmp_path / "checkpoint"
    sizes = T5Config(d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    T5EncoderModel(sizes).save_pretrained(t5)
    tokenizer = AutoTokenizer.from_pretrained(T5_SMALL)
    tokenizer.save_pretrained(t5)
    options = ["--preset", "tiny", "--photos", photos, "--reference-steps", 1]
    policy("init", *options, "--set", f"text_encoder={t5}", "--out", path)
    Checkpoint.load(path)

    tokenizer.add_tokens(["block on"])
    tokenizer.save_pretrained(t5)
    with pytest.raises(InputError, match="the tokenizer's vocabulary"):
        Checkpoint.load(path)


def test_eager_policy_follows_its_instruction_with_merged_adapters(seeded):
    policy, frames = EagerPolicy(seeded.model, RED), start_of(seeded.sample, RED, 1)
    expected = scanned_features(seeded.model, frames)["z"]

    found = policy.encode(frames.images[0], frames.state[0])
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    assert not [name for name in policy.model.state_dict() if "lora" in name]


def test_prompt_is_made_on_the_models_device(seeded):
    """The meta device, like a GPU, refuses to mix with the CPU."""
    model, frames = merged(seeded.model).to("meta"), start_of(seeded.sample, RED)
    inputs = frames.images.to("meta"), frames.state.to("meta")

    assert model.encode(*inputs, model.prompt([RED])).is_meta
