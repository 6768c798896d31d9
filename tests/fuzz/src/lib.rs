//! What the targets share: seeds, a bound on allocations, and arms on simulated time.

pub mod recording;
pub mod servo;

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::Path;

/// Inputs have at most 16 KiB, so a block of this size comes from a length that was believed.
const MAX_ALLOCATION_BYTES: usize = 16 << 20;

/// libFuzzer's own limit on allocations needs a sanitizer, and so a nightly compiler.
struct Bounded;

#[global_allocator]
static ALLOCATOR: Bounded = Bounded;

// SAFETY: every block comes from the system's allocator and goes back to it. Null is how an
// allocator refuses, on which Rust aborts and prints the size.
unsafe impl GlobalAlloc for Bounded {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > MAX_ALLOCATION_BYTES {
            return std::ptr::null_mut();
        }
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}

/// Writes a target's first inputs into the corpus that `run` names, before libFuzzer reads it.
pub fn sow(seeds: impl IntoIterator<Item = impl AsRef<[u8]>>) {
    if let Some(corpus) = std::env::var_os("TACTUS_FUZZ_CORPUS") {
        for (number, seed) in seeds.into_iter().enumerate() {
            std::fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).unwrap();
        }
    }
}
