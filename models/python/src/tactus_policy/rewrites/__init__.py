"""Rewrites of an exported graph that change nothing but its rounding and its speed."""

import onnx_ir
from onnx_ir.passes import common

from tactus_policy.rewrites import convolutions, layout, portable, products

# In order: each may leave work for a later one.
RULES = (
    portable.cast_first,
    portable.attention,
    portable.wide_mask,
    portable.rms_norm,
    portable.mish,
    convolutions.patches,
    convolutions.short,
    convolutions.short_transposed,
    layout.join_transposes,
    layout.join_reshapes,
    products.fold_before,
    products.fold_after,
)


def rewrite(model: onnx_ir.Model) -> None:
    infer_shapes(model)
    for rule in RULES:
        # A rule's results may suit it again, and the loop reaches them.
        changed = [rule(node) for node in model.graph]
        if any(changed):
            common.RemoveUnusedNodesPass()(model)
            infer_shapes(model)
    portable.lower_opset(model)


def infer_shapes(model: onnx_ir.Model) -> None:
    common.NameFixPass()(model)
    common.ShapeInferencePass(check_type=False, strict_mode=False)(model)
