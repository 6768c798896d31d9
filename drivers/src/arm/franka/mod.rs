//! The Franka Panda and FR3 with the Franka Hand, over the Franka Control Interface (FCI).

mod connect;
mod faults;
mod grip;
mod hand;
mod impedance;
mod position;
mod robot;
mod session;
mod settings;

pub use settings::{Control, Model, Settings};

use super::{DeviceError, Devices, Gripper};

/// Seconds between the robot's packets.
const PERIOD_S: f64 = 0.001;

/// One value per joint.
type Vector = [f64; 7];

/// Connects, and moves nothing. The calling thread keeps its priority.
pub fn open(settings: &Settings, with_gripper: bool) -> Result<Devices, DeviceError> {
    (settings.check()).map_err(|(key, problem)| DeviceError::new(format!("{key}: {problem}")))?;

    // The Hand comes first, so that the arm's states do not queue up in the meantime.
    let hand = with_gripper.then(|| hand::Hand::open(settings));
    let arm = robot::Franka::open(settings)?;
    let hand = hand.transpose()?;
    Ok((
        Box::new(arm),
        hand.map(|hand| Box::new(hand) as Box<dyn Gripper>),
    ))
}

/// Positions a cycle apart, differentiated as the robot does it.
#[derive(Clone, Copy, Debug, Default)]
struct Motion {
    position: Vector,
    velocity: Vector,
    acceleration: Vector,
}

impl Motion {
    fn at_rest(position: Vector) -> Self {
        Self {
            position,
            ..Self::default()
        }
    }

    fn then(&self, position: Vector) -> Self {
        let rate = |new: Vector, old: Vector| std::array::from_fn(|j| (new[j] - old[j]) / PERIOD_S);
        let velocity = rate(position, self.position);
        Self {
            position,
            velocity,
            acceleration: rate(velocity, self.velocity),
        }
    }
}

fn largest(values: &Vector) -> f64 {
    values.iter().fold(0.0, |most, value| value.abs().max(most))
}
