//! Asks ONNX Runtime which provider runs which operator. It would fall back to the CPU in silence.

// `ort` does not wrap this part of the C interface.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::ptr::null;

use ort::session::Session;
use ort::sys::OrtStatusPtr;
use ort::{AsPointer, api};

use crate::Result;

/// The session option that has the assignment recorded.
pub(crate) const SWITCH: &str = "session.record_ep_graph_assignment_info";

/// Parts of the names of the operators that take a model's time.
const PRODUCTS: [&str; 4] = ["MatMul", "Gemm", "Conv", "Attention"];

/// A product that some other provider than `wanted` runs, and that provider.
pub(crate) fn product_elsewhere(
    session: &Session,
    wanted: &str,
) -> Result<Option<(String, String)>> {
    let api = api();

    // SAFETY: each call gets a live session or a part of it, and places for its results. What they
    // give belongs to the session, which outlives this function.
    unsafe {
        let parts = list(|items, count| {
            (api.Session_GetEpGraphAssignmentInfo)(session.ptr(), items, count)
        });
        for part in parts? {
            let provider = text(|name| (api.EpAssignedSubgraph_GetEpName)(part, name))?;
            if provider == wanted {
                continue;
            }
            for node in list(|items, count| (api.EpAssignedSubgraph_GetNodes)(part, items, count))?
            {
                let operator = text(|name| (api.EpAssignedNode_GetOperatorType)(node, name))?;
                if PRODUCTS.iter().any(|product| operator.contains(product)) {
                    return Ok(Some((operator, provider)));
                }
            }
        }
    }
    Ok(None)
}

/// # Safety
/// Unless it fails, `get` must give an array and its length.
unsafe fn list<T: Copy>(
    get: impl FnOnce(*mut *const T, *mut usize) -> OrtStatusPtr,
) -> ort::Result<Vec<T>> {
    let (mut items, mut count) = (null(), 0);
    unsafe {
        ort::Error::result_from_status(get(&mut items, &mut count))?;
        Ok((0..count).map(|index| *items.add(index)).collect())
    }
}

/// # Safety
/// Unless it fails, `get` must give a C string.
unsafe fn text(get: impl FnOnce(*mut *const c_char) -> OrtStatusPtr) -> ort::Result<String> {
    let mut text = null();
    unsafe {
        ort::Error::result_from_status(get(&mut text))?;
        Ok(CStr::from_ptr(text).to_string_lossy().into())
    }
}
