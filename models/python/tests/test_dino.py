"""The DINOv2 backbone, on a tiny model with random weights."""

import pytest
import torch
from transformers import BertConfig, Dinov2Config, Dinov2Model

from tactus_policy.backbones import DinoBackbone
from tactus_policy.checkpoint import Checkpoint


@pytest.fixture(scope="module")
def dino(tmp_path_factory):
    torch.manual_seed(0)
    config = Dinov2Config(
        hidden_size=24,
        num_hidden_layers=1,
        num_attention_heads=2,
        image_size=56,
        patch_size=8,
        initializer_range=0.2,
    )
    folder = tmp_path_factory.mktemp("dino")
    Dinov2Model(config).save_pretrained(folder)
    return folder


def test_backbone_gives_the_frozen_patch_features_of_transformers(dino):
    images = torch.randint(256, (3, 2, 24, 32, 3), dtype=torch.uint8)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    pixels = ((images.flatten(0, 1) / 255 - mean) / deviation).permute(0, 3, 1, 2)
    expected = Dinov2Model.from_pretrained(dino)(pixels).last_hidden_state[:, 1:]

    found = DinoBackbone(str(dino), size=(32, 24))(images)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    assert not found.requires_grad


def test_bundle_with_a_dino_backbone_verifies(dino, photos, policy, tactus, tmp_path):
    checkpoint, bundle = tmp_path / "checkpoint", tmp_path / "bundle"
    model = ["--preset", "tiny", "--backbone", dino]
    policy("init", *model, "--photos", photos, "--out", checkpoint)
    policy("export", checkpoint, "--out", bundle)

    assert tactus("verify", bundle)["action_error"] <= 1e-4


def test_training_leaves_the_backbone_as_it_was(dino, recordings, policy, tmp_path):
    model = ["--preset", "tiny", "--backbone", dino]
    policy("train", recordings, *model, "--steps", 2, "--out", tmp_path / "checkpoint")

    trained = Checkpoint.load(tmp_path / "checkpoint").model.backbone.dino.state_dict()
    original = Dinov2Model.from_pretrained(dino).state_dict()
    torch.testing.assert_close(trained, original, atol=0, rtol=0)


def test_backbone_of_another_family_is_refused(photos, refusal, tmp_path):
    BertConfig().save_pretrained(tmp_path / "bert")
    options = ["--backbone", tmp_path / "bert", "--photos", photos]

    message = refusal("init", *options, "--out", tmp_path / "checkpoint")
    assert "model type is bert" in message
    assert "folder of a DINOv2 model" in message
