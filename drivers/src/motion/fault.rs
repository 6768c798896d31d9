//! Why a servo stopped its arm. Faults are plain values; words are made on a slower thread.

use super::Envelope;
use crate::arm::DeviceError;

#[derive(Clone, Debug, PartialEq)]
pub enum MotionFault {
    NotFinite,
    OutsideLimits {
        joint: usize,
        position: f64,
    },
    OutsideWorkspace {
        metres: f64,
    },
    Limited {
        joint: usize,
        asked: f64,
        commanded: f64,
    },
    Following {
        joint: usize,
        commanded: f64,
        measured: f64,
    },
    Silence,
    Device(DeviceError),
    /// A fault of a servo on another host, or of the link to it, already in words.
    Relayed(DeviceError),
}

impl MotionFault {
    /// The cause in words. `section` is where the arm's settings stand, such as `arms.left`.
    pub fn describe(&self, joints: &[String], envelope: &Envelope, section: &str) -> String {
        let tolerances = envelope.tolerances;
        let sustained = tolerances.sustained_s;

        match *self {
            Self::NotFinite => "a command held a position that is not a finite number".into(),
            Self::OutsideLimits { joint, position } => {
                let limits = envelope.joints[joint];
                format!(
                    "{} is at {position:.3} rad, outside {:.3} to {:.3} ({section}.limits)",
                    joints[joint], limits.min, limits.max
                )
            }
            Self::OutsideWorkspace { metres } => {
                format!("the arm is {metres:.3} m outside its workspace ({section}.workspace)")
            }
            Self::Limited {
                joint,
                asked,
                commanded,
            } => format!(
                "{} asked for {asked:.3} rad and was limited to {commanded:.3}, more than {} rad \
                 short for {sustained} s ({section}.limits, {section}.workspace)",
                joints[joint], tolerances.limiting_rad
            ),
            Self::Following {
                joint,
                commanded,
                measured,
            } => format!(
                "{} was commanded to {commanded:.3} rad and is at {measured:.3}, more than {} rad \
                 off for {sustained} s ({section}.tolerances.following_rad)",
                joints[joint], tolerances.following_rad
            ),
            Self::Silence => format!(
                "no joint command came in time for {} s ({section}.tolerances.silence_s)",
                tolerances.silence_s
            ),
            Self::Device(ref error) => format!("{section}: {error}"),
            Self::Relayed(ref cause) => cause.to_string(),
        }
    }
}
