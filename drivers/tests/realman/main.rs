//! The Realman driver against a stand-in for the controller, and against Realman's SDK.
//! Run `tests/peers/realman/setup` first.

mod faults;
mod gripper;
mod motion;
mod opening;
mod rig;
mod sdk;
