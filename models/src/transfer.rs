//! Copies to, from and within a back end's own memory.

// `ort` copies only whole tensors, under one lock that tick and planner would share.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};

use libloading::Library;

use crate::{Error, Result};

/// The major version is the one that ONNX Runtime's wheel was built for.
const LIBRARY: &str = "libcudart.so.13";
/// `cudaMemcpyDefault`: the addresses tell the direction.
const ANY_DIRECTION: c_int = 4;
/// `cudaStreamPerThread`, so that tick and planner never wait for each other's copies.
const OWN_STREAM: *mut c_void = std::ptr::without_provenance_mut(2);

pub trait Transfer: Send + Sync {
    /// Starts a copy. One thread's copies happen in order.
    ///
    /// # Safety
    /// Both ranges must be valid, on the host or the device, and stay untouched until `finish`.
    unsafe fn copy(&self, to: *mut u8, from: *const u8, bytes: usize) -> Result<()>;

    /// Waits for this thread's copies.
    fn finish(&self) -> Result<()>;
}

pub(crate) struct Cuda {
    copy: unsafe extern "C" fn(*mut u8, *const u8, usize, c_int, *mut c_void) -> c_int,
    wait: unsafe extern "C" fn(*mut c_void) -> c_int,
    explain: unsafe extern "C" fn(c_int) -> *const c_char,
    _library: Library,
}

impl Cuda {
    /// Fails unless there is a GPU to use.
    pub fn load() -> Result<Self> {
        // SAFETY: the types are those of cuda_runtime_api.h, and the library stays loaded.
        let open = || unsafe {
            let library = Library::new(LIBRARY)?;
            Ok::<_, libloading::Error>(Self {
                copy: *library.get("cudaMemcpyAsync")?,
                wait: *library.get("cudaStreamSynchronize")?,
                explain: *library.get("cudaGetErrorString")?,
                _library: library,
            })
        };
        let cuda = open().map_err(|_| {
            Error::Cuda(format!(
                "cannot load {LIBRARY}; install CUDA 13 and cuDNN 9, or name their folders in \
                 LD_LIBRARY_PATH"
            ))
        })?;
        cuda.finish().and(Ok(cuda))
    }

    fn check(&self, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: every code, also an unknown one, has a static string.
        let reason = unsafe { CStr::from_ptr((self.explain)(code)) }.to_string_lossy();
        Err(Error::Cuda(format!("{reason}; see `nvidia-smi`")))
    }
}

impl Transfer for Cuda {
    unsafe fn copy(&self, to: *mut u8, from: *const u8, bytes: usize) -> Result<()> {
        self.check(unsafe { (self.copy)(to, from, bytes, ANY_DIRECTION, OWN_STREAM) })
    }

    fn finish(&self) -> Result<()> {
        // SAFETY: this stream exists on every thread.
        self.check(unsafe { (self.wait)(OWN_STREAM) })
    }
}
