"""Each rewrite against ONNX Runtime's own operator, on seeded random shapes."""

from pathlib import Path

import numpy as np
import onnx_ir
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from tactus_policy.rewrites import rewrite

node = helper.make_node


def run(proto, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = (
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    )
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(
        None, inputs
    )


def rewritten(nodes, inputs, weights, outputs=("y",)):
    """The operators that are left, once the results are shown to be the same."""
    ports = [
        helper.make_tensor_value_info(
            n, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape
        )
        for n, v in inputs.items()
    ]
    results = [helper.make_tensor_value_info(name, 1, None) for name in outputs]
    held = [numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items()]
    graph = helper.make_graph(nodes, "test", ports, results, held)
    before = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11
    )

    model = onnx_ir.from_proto(before)
    # Twice, as for a bundle that is exported again.
    for _ in range(2):
        rewrite(model)
        model = onnx_ir.from_proto(after := onnx_ir.to_proto(model))
        for ours, theirs in zip(run(after, inputs), run(before, inputs), strict=True):
            np.testing.assert_allclose(
                ours, theirs, atol=2e-5 * np.abs(theirs).max(), strict=True
            )
    assert [value.name for value in model.graph.outputs] == list(outputs)
    return [each.op_type for each in model.graph]


def normal(random, *shape):
    return random.standard_normal(shape, np.float32)


@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_short_convolution_of_any_geometry_becomes_a_product(operator):
    random = np.random.default_rng(0)
    for _ in range(30):
        batch, kernel, stride = map(int, random.integers(1, [3, 7, 4]))
        pads = random.integers(0, kernel, 2).tolist()
        shortest = kernel - sum(pads) if operator == "Conv" else 1 + sum(pads)
        x = normal(random, batch, 192, max(1, shortest) + int(random.integers(5)))

        channels = (200, 192) if operator == "Conv" else (192, 200)
        weights = {"w": normal(random, *channels, kernel)}
        weights |= {"b": normal(random, 200)} if random.integers(2) else {}
        more = (
            {"output_padding": [int(random.integers(stride))]}
            if operator != "Conv"
            else {}
        )
        convolution = node(
            operator, ["x", *weights], ["y"], strides=[stride], pads=pads, **more
        )

        assert operator not in rewritten([convolution], {"x": x}, weights)


@pytest.mark.parametrize(
    "other", [{"dilations": [2]}, {"group": 2}, {"auto_pad": "SAME_UPPER"}]
)
def test_other_convolutions_stay(other):
    random = np.random.default_rng(0)
    weights = {"w": normal(random, 200, 192 // other.get("group", 1), 3)}
    nodes = [node("Conv", ["x", "w"], ["y"], **other)]
    assert rewritten(nodes, {"x": normal(random, 1, 192, 9)}, weights) == ["Conv"]


def test_pixel_and_layer_scales_fold_into_a_patch_embedding():
    random = np.random.default_rng(0)
    weights = {
        "mean": np.float32([120, 110, 100]),
        "scale": np.float32([0.02, 0.01, 0.03]),
        "w": normal(random, 256, 3, 7, 8) / 13,
        "b": normal(random, 256),
        "sides": np.int64([2, 256, 6]),
        "gain": normal(random, 256),
        "w2": normal(random, 256, 256),
    }
    nodes = [
        node("Cast", ["image"], ["pixels"], to=1),
        node("Sub", ["pixels", "mean"], ["centred"]),
        node("Mul", ["centred", "scale"], ["scaled"]),
        node("Transpose", ["scaled"], ["planes"], perm=[0, 3, 1, 2]),
        node("Conv", ["planes", "w", "b"], ["grid"], strides=[7, 8]),
        node("Reshape", ["grid", "sides"], ["flat"]),
        node("Transpose", ["flat"], ["tokens"], perm=[0, 2, 1]),
        node("MatMul", ["tokens", "w2"], ["mixed"]),
        node("Mul", ["gain", "mixed"], ["y"]),
    ]
    image = random.integers(0, 256, (2, 14, 24, 3), np.uint8)
    left = set(rewritten(nodes, {"image": image}, weights))
    assert left & {"Conv", "Sub", "Mul"} == {"Sub"}


def test_random_chains_of_scales_moves_and_products_keep_their_values():
    random, folded = np.random.default_rng(0), 0
    for _ in range(150):
        nodes, weights, outputs = [], {}, []
        for step in range(6):
            x, y, held = f"v{step}", f"v{step + 1}", f"w{step}"
            kind = random.choice(
                ["MatMul", "MatMul", "Add", "Sub", "Mul", "Div", "Transpose", "Relu"]
            )
            if kind == "Transpose":
                nodes.append(node(kind, [x], [y], perm=random.permutation(3).tolist()))
            elif kind == "Relu":
                nodes.append(node("Tanh", [x], [y]))
            else:
                sides = [(), (4,), (4, 1), (1, 4), (4, 4), (4, 1, 1)][
                    random.integers(6)
                ]
                sides = (4, 4) if kind == "MatMul" else sides
                weights[held] = np.float32(
                    random.uniform(0.5, 1, sides) * random.choice([-1, 1], sides)
                )
                swapped = kind != "Div" and random.integers(4) == 0
                nodes.append(node(kind, [held, x] if swapped else [x, held], [y]))
            outputs += [y] * (step == 5 or int(random.integers(6) == 0))

        left = rewritten(nodes, {"v0": normal(random, 4, 4, 4)}, weights, outputs)
        folded += len([each for each in left if each != "Identity"]) < len(nodes)
    assert folded > 20


@pytest.mark.parametrize("mask", [None, "bool", "float"])
@pytest.mark.parametrize(("causal", "key_heads"), [(0, 4), (1, 4), (0, 2)])
def test_attention_is_spelt_out_and_a_query_that_sees_nothing_gets_zeros(
    mask, causal, key_heads
):
    random = np.random.default_rng(0)
    inputs = {"q": normal(random, 2, 4, 5, 8)}
    inputs |= {name: normal(random, 2, key_heads, 5, 8) for name in "kv"}
    if mask:
        sees = random.random((2, 1, 5, 5)) < 0.6
        sees[0, 0, 2] = False
        # Under a causal mask, this query is left with nothing.
        sees[1, 0, 0] = [False, True, True, True, True]
        inputs["m"] = (
            sees if mask == "bool" else np.where(sees, normal(random, 5), -np.inf)
        )

    nodes = [node("Attention", list(inputs), ["y"], is_causal=causal)]
    assert "Attention" not in rewritten(nodes, inputs, {})


def test_norm_and_mish_are_spelt_out():
    random = np.random.default_rng(0)
    x = normal(random, 3, 16) * np.float32([[1e-3], [1], [60]])
    nodes = [node("RMSNormalization", ["x", "w"], ["y"]), node("Mish", ["x"], ["z"])]
    left = rewritten(nodes, {"x": x}, {"w": normal(random, 16)}, ["y", "z"])
    assert not {"RMSNormalization", "Mish", "Softplus"} & set(left)


def test_padding_that_is_finite_does_not_uncover_the_future():
    random = np.random.default_rng(0)
    inputs = {name: normal(random, 1, 2, 4, 8) for name in "qkv"}
    inputs["m"] = np.tile(np.float32([-1e35, -1e35, 0, 0]), (4, 1))
    assert "Attention" not in rewritten(
        [node("Attention", list(inputs), ["y"], is_causal=1)], inputs, {}
    )


def test_scalars_fold_but_offsets_and_shared_weights_do_not():
    random = np.random.default_rng(0)
    weights = {
        "w": normal(random, 4, 4),
        "c": np.float32(1000),
        "half": np.float32(0.5),
    }
    inputs = {"x": 1000 + normal(random, 2, 4)}
    product = [node("Sub", ["x", "c"], ["d"]), node("MatMul", ["d", "w"], ["p"])]
    scaled = [node("Add", ["p", "half"], ["b"]), node("Mul", ["b", "half"], ["y"])]
    left = rewritten(product + scaled, inputs, weights)
    assert "Sub" in left and "Mul" not in left

    again = [node("MatMul", ["x", "w"], ["z"])]
    assert "Mul" in rewritten(product + scaled + again, inputs, weights, ["y", "z"])


def test_graphs_suit_the_gpu_back_ends(bundle):
    for folder in (bundle, *(Path(__file__).parents[2] / "demo").glob("*-*")):
        for model in map(onnx_ir.load, folder.glob("*.onnx")):
            assert model.opset_imports[""] == 21
            images = [
                v for v in model.graph.inputs if v.dtype == onnx_ir.DataType.UINT8
            ]
            assert all(use.node.op_type == "Cast" for v in images for use in v.uses())
