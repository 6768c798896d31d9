//! Counts the allocations of the servo's thread.

#[path = "../../../tests/support/allocations.rs"]
mod counting;

use crate::rig::{CONTROLS, HOME, Rig};

#[test]
fn cycles_allocate_nothing_idle_or_moving() {
    for control in CONTROLS {
        let mut rig = Rig::new(control);
        let before = counting::ALLOCATIONS.get();
        rig.idle(50);
        assert_eq!(counting::ALLOCATIONS.get(), before, "{control:?}");

        rig.cycle(true, None);
        let before = counting::ALLOCATIONS.get();
        rig.follow(&rig.path_to(&HOME, 1.0), 200, |_, _| {});
        assert_eq!(counting::ALLOCATIONS.get(), before, "{control:?}");
        rig.assert_no_fault();
    }
}
