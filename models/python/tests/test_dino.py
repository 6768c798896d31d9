"""Loading DINOv2 backbones, on tiny models with random weights."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import BertConfig, Dinov2Config, Dinov2Model

from tactus_policy.backbones import DinoBackbone
from tactus_policy.checkpoint import Checkpoint
from tactus_policy.errors import InputError

PREFIX = "vision_encoder.backbone."
SIZE = (32, 24)
LAST_BIAS = "encoder.layer.1.mlp.fc2.bias"


def save_dino(folder, **changes):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "image_size": 56,
        "patch_size": 8,
        "initializer_range": 0.2,
    }
    Dinov2Model(Dinov2Config(**sizes | changes)).save_pretrained(folder)
    return folder


def embed(dino, folder, config=None, prefixes=(PREFIX,), shards=1):
    """Writes a larger model of an unknown type, which has the DINOv2 as one part."""
    tensors = {"text_encoder.encoder.layer.5.weight": torch.ones(3)}
    for name, tensor in load_file(dino / "model.safetensors").items():
        tensors |= {prefix + name: tensor.clone() for prefix in prefixes}

    folder.mkdir()
    described = {"model_type": "dynaflip", "hidden_size": 7, **(config or {})}
    (folder / "config.json").write_text(json.dumps(described))
    if shards == 1:
        save_file(tensors, folder / "model.safetensors")
        return folder

    files = {name: f"{i % shards}.safetensors" for i, name in enumerate(tensors)}
    for file in set(files.values()):
        save_file({k: v for k, v in tensors.items() if files[k] == file}, folder / file)
    index = json.dumps({"weight_map": files})
    (folder / "model.safetensors.index.json").write_text(index)
    return folder


def assert_gives_features_of(folder, dino):
    images = torch.randint(256, (3, 2, 24, 32, 3), dtype=torch.uint8)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    pixels = ((images.flatten(0, 1) / 255 - mean) / deviation).permute(0, 3, 1, 2)
    expected = Dinov2Model.from_pretrained(dino)(pixels).last_hidden_state[:, 1:]

    found = DinoBackbone(str(folder), SIZE)(images)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    assert not found.requires_grad


def refusal_of(folder):
    with pytest.raises(InputError, match="folder of a DINOv2 model") as refused:
        DinoBackbone(str(folder), SIZE)
    return str(refused.value)


def test_backbone_gives_the_frozen_patch_features_of_transformers(tmp_path):
    dino = save_dino(tmp_path)
    assert_gives_features_of(dino, dino)


@pytest.mark.parametrize(
    ("changes", "shards"),
    [({}, 1), ({"use_swiglu_ffn": True, "use_mask_token": False}, 2)],
)
def test_dino_inside_a_larger_model_is_found_by_its_tensors(changes, shards, tmp_path):
    dino = save_dino(tmp_path / "dino", **changes)
    assert_gives_features_of(embed(dino, tmp_path / "larger", shards=shards), dino)


def test_unusual_heads_come_from_the_larger_config_and_are_never_guessed(tmp_path):
    dino = save_dino(tmp_path / "dino", hidden_size=24)
    config = {"parts": {"vision": json.loads((dino / "config.json").read_text())}}

    assert_gives_features_of(embed(dino, tmp_path / "described", config), dino)
    assert "how many heads" in refusal_of(embed(dino, tmp_path / "silent"))


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize(
    ("name", "tensor", "fault"),
    [
        (LAST_BIAS, None, "lacks"),
        ("embeddings.position_embeddings", None, "lacks"),
        (LAST_BIAS, torch.ones(3), "wrong shapes"),
        ("embeddings.register_tokens", torch.ones(1, 4, 128), "does not have"),
    ],
)
def test_tensor_that_does_not_fit_is_refused_by_name(
    name, tensor, fault, inside, tmp_path
):
    dino = save_dino(tmp_path / "dino")
    tensors = load_file(dino / "model.safetensors") | {name: tensor}
    kept = {key: value.clone() for key, value in tensors.items() if value is not None}
    save_file(kept, dino / "model.safetensors")

    message = refusal_of(embed(dino, tmp_path / "larger") if inside else dino)
    assert fault in message
    assert name in message


def test_model_with_two_dinos_is_refused(tmp_path):
    dino = save_dino(tmp_path / "dino")
    larger = embed(dino, tmp_path / "larger", prefixes=("student.", "teacher."))

    assert "several, under student. and teacher." in refusal_of(larger)


def test_checkpoint_decides_the_weights_and_refuses_other_heads(
    photos, policy, tmp_path
):
    dino, path = save_dino(tmp_path / "dino", hidden_size=24), tmp_path / "checkpoint"
    options = ["--preset", "tiny", "--photos", photos, "--reference-steps", 1]
    policy("init", *options, "--backbone", dino, "--out", path)

    def features():
        loaded = Checkpoint.load(path)
        return loaded.model.backbone(loaded.sample.images)

    trained = features()
    save_dino(dino, hidden_size=24, initializer_range=0.5)
    assert features().equal(trained)
    save_dino(dino, hidden_size=24, num_attention_heads=3)
    with pytest.raises(InputError, match="2 as the backbone's num_attention_heads"):
        features()


def test_backbone_of_another_family_is_refused(photos, refusal, tmp_path):
    BertConfig().save_pretrained(tmp_path / "bert")
    options = ["--backbone", tmp_path / "bert", "--photos", photos]

    message = refusal("init", *options, "--out", tmp_path / "checkpoint")
    assert "model type is bert" in message
    assert "folder of a DINOv2 model" in message
