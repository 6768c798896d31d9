//! Has the C library give back the copies of weights that ONNX Runtime makes and drops as it loads.

/// The most that glibc's own adjustment would reach. Below it, freeing makes no system call.
#[cfg(target_env = "gnu")]
const OWN_MAPPING_FROM_BYTES: i32 = 32 << 20;

/// Meanwhile every large block is a mapping of its own. On the heap, the gaps between them would
/// stay resident, and locked.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
pub(crate) fn sparingly<T>(load: impl FnOnce() -> T) -> T {
    // SAFETY: these take no pointers, and lock the heap themselves.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 64 << 10) };
    let result = load();
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, OWN_MAPPING_FROM_BYTES);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 * OWN_MAPPING_FROM_BYTES);
        libc::malloc_trim(0);
    }
    result
}

#[cfg(not(target_env = "gnu"))]
pub(crate) fn sparingly<T>(load: impl FnOnce() -> T) -> T {
    load()
}
