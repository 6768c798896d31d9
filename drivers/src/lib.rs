//! Devices and motion: cameras, arms, the servo that keeps them within limits, and a simulator.

pub mod arm;
pub mod camera;
pub mod clock;
pub mod motion;
pub mod sim;

/// The most joints that one arm may have. A robot may have any number of arms.
pub const MAX_JOINTS: usize = 12;

/// One value per joint of an arm. It lives on the stack, so the servo can copy it freely.
pub type PerJoint<T> = arrayvec::ArrayVec<T, MAX_JOINTS>;

/// Joint positions in radians.
pub type Joints = PerJoint<f64>;
