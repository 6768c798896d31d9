//! The Franka driver against franka-sim, with all of the simulator's checks enforced.

#[path = "franka/allocations.rs"]
mod allocations;
#[path = "franka/faults.rs"]
mod faults;
#[path = "franka/hand.rs"]
mod hand;
#[path = "franka/motion.rs"]
mod motion;
#[path = "franka/rig.rs"]
mod rig;
