"""A bundle's files: external weights, and what Rust says when one is not as written."""

import shutil
from pathlib import Path

import onnx
import pytest
import small_policies as small
import torch
from torch import nn

from tactus_policy import bundle, graph_files
from tactus_policy.errors import InputError

FILES = ("denoise.onnx", "denoise.weights", "reference.safetensors")


def wide(width, layers):
    torch.manual_seed(0)
    hidden = [nn.Linear(width, width) for _ in range(layers)]
    model = nn.Sequential(nn.Linear(3, width), *hidden, nn.Linear(width, 12))
    return lambda state: model(state).view(1, 4, 3)


@pytest.fixture(scope="module")
def external(tmp_path_factory):
    folder = tmp_path_factory.mktemp("external")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graph_files, "EXTERNAL_FROM_BYTES", 50_000)
        small.write(folder, denoise=wide(128, 1))
    return folder


@pytest.fixture
def copy(external, tmp_path):
    return shutil.copytree(external, tmp_path / "bundle")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_large_weights_get_a_file_of_their_own(external, tactus):
    sizes = {name: len(content) for name, content in contents(external).items()}

    assert small.manifest(external)["weights"] == {"denoise.onnx": ["denoise.weights"]}
    assert sizes["denoise.onnx"] < 10_000 < 4 * 128 * 128 < sizes["denoise.weights"]
    assert tactus("verify", external)["action_error"] <= 1e-5


@pytest.mark.slow
def test_graph_over_two_gigabytes_exports_and_verifies(tactus, tmp_path):
    small.write(tmp_path, denoise=wide(8192, 9))

    assert (tmp_path / "denoise.weights").stat().st_size > 1 << 31
    assert tactus("verify", tmp_path)["action_error"] <= 1e-4
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("file", ["policy.toml", *FILES])
def test_missing_file_is_refused(copy, rejected, file):
    (copy / file).unlink()

    assert f"{file}: No such file" in rejected(copy)


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("damage", ["altered", "truncated"])
def test_damaged_file_is_refused(copy, rejected, file, damage):
    content = bytearray((copy / file).read_bytes())
    if damage == "altered":
        content[len(content) // 2] ^= 1
    else:
        del content[-1]
    (copy / file).write_bytes(content)

    assert f"{file}: was altered or cut short" in rejected(copy)


@pytest.mark.parametrize("file", FILES)
def test_file_cut_short_before_it_was_hashed_is_refused(copy, rejected, file):
    content = (copy / file).read_bytes()
    (copy / file).write_bytes(content[: len(content) // 2])
    small.rehash(copy, file)

    assert file.replace(".weights", ".onnx") in rejected(copy)


@pytest.mark.parametrize("file", FILES)
def test_link_that_leaves_the_folder_is_refused(copy, rejected, file):
    outside = (copy / file).rename(copy.parent / file)
    (copy / file).symlink_to(outside)

    assert f"{file}: it is a link that leaves the bundle's folder" in rejected(copy)


@pytest.mark.parametrize("absolute", [False, True])
def test_path_that_leaves_the_folder_is_refused(copy, rejected, absolute):
    outside = (copy / "reference.safetensors").rename(copy.parent / "outside")
    path = str(outside) if absolute else "../outside"
    with small.editing_manifest(copy) as manifest:
        manifest["reference"] = path
        manifest["files"][path] = manifest["files"].pop("reference.safetensors")

    assert f"`{path}` leaves the bundle's folder" in rejected(copy)


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("place", ["../outside", "{parent}/outside", "unlisted"])
def test_graph_that_names_weights_outside_the_manifest_is_refused(
    copy, rejected, monkeypatch, place, listed
):
    # The right weights lie there, so a runtime that read them would pass.
    location = place.format(parent=copy.parent)
    shutil.copy(copy / "denoise.weights", copy / location)
    model = onnx.load(copy / "denoise.onnx", load_external_data=False)
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = location
    (copy / "denoise.onnx").write_bytes(model.SerializeToString())
    small.rehash(copy, "denoise.onnx")
    if not listed:
        with small.editing_manifest(copy) as manifest:
            del manifest["weights"]

    monkeypatch.chdir(copy)
    message = rejected(copy)
    assert "denoise.onnx" in message
    assert location in message


def test_newer_format_is_refused_before_its_unknown_keys(copy, rejected):
    with small.editing_manifest(copy) as manifest:
        manifest |= {"format": 2, "novelty": True}

    assert "reads format 1, not 2; upgrade Tactus" in rejected(copy)


def test_failed_export_leaves_the_old_bundle_and_a_good_one_replaces_it(copy):
    def interrupt(staged):
        assert (staged / "policy.toml").is_file()
        raise KeyboardInterrupt

    before = contents(copy)
    with pytest.raises(InputError):
        small.write(copy, denoise=lambda state: state)
    with pytest.raises(KeyboardInterrupt):
        small.write(copy, check=interrupt)
    assert contents(copy) == before

    small.write(copy)
    assert set(contents(copy)) == set(before) - {"denoise.weights"}
    assert list(copy.parent.iterdir()) == [copy]


@pytest.mark.parametrize("renames", [1, 2])
def test_interrupted_replacement_leaves_one_whole_bundle(copy, monkeypatch, renames):
    rename, done = Path.rename, []

    def interrupted(source, target):
        done.append(rename(source, target))
        if len(done) == renames:
            raise KeyboardInterrupt

    before = contents(copy)
    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt), bundle.replacing(copy) as folder:
        (folder / "policy.toml").write_bytes(b"new")

    assert contents(copy) == (before if renames == 1 else {"policy.toml": b"new"})
    assert list(copy.parent.iterdir()) == [copy]


def test_working_directory_is_not_replaced(copy, monkeypatch):
    monkeypatch.chdir(copy)
    with pytest.raises(InputError, match="working directory"):
        small.write(".")


def test_policy_without_memory_may_pause_for_its_plans(external):
    assert small.manifest(external)["timing"]["measures_time"] is False
