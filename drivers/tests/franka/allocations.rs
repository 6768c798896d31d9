//! Counts the allocations of the servo's thread.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use crate::rig::{CONTROLS, HOME, Rig};

thread_local!(static COUNT: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes on to the system's allocator unchanged.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        COUNT.set(COUNT.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn cycles_allocate_nothing_idle_or_moving() {
    for control in CONTROLS {
        let mut rig = Rig::new(control);
        let before = COUNT.get();
        rig.idle(50);
        assert_eq!(COUNT.get(), before, "{control:?}");

        rig.cycle(true, None);
        let before = COUNT.get();
        rig.follow(&rig.path_to(&HOME, 1.0), 200, |_, _| {});
        assert_eq!(COUNT.get(), before, "{control:?}");
        rig.assert_no_fault();
    }
}
