//! Sustained limiting of a joint whose actions are changes.
//!
//! Each plan of such a policy starts again from where the joint is, so the servo sees no more than
//! one chunk's worth of what the limits withheld. This adds it up over the plans.

use serde::{Deserialize, Serialize};
use tactus_drivers::motion::Tolerances;

use super::End;

/// A setpoint this close to its action is only following a spline, in radians.
const ON_TRACK_RAD: f64 = 0.002;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shortfall {
    joint: String,
    tolerances: Tolerances,
    total: f64,
    /// The time in seconds from which the total has been beyond the tolerance.
    beyond_since: Option<f64>,
}

impl Shortfall {
    pub fn new(joint: &str, tolerances: Tolerances) -> Self {
        Self {
            joint: joint.into(),
            tolerances,
            total: 0.0,
            beyond_since: None,
        }
    }

    /// Call it for each plan, with how far the setpoint then is from the action that was due.
    pub fn add(&mut self, gap: f64, seconds: f64) -> Result<(), End> {
        self.total = if gap.abs() > ON_TRACK_RAD {
            self.total + gap
        } else {
            0.0
        };
        let Tolerances {
            limiting_rad,
            sustained_s,
            ..
        } = self.tolerances;
        let beyond = self.total.abs() > limiting_rad;
        self.beyond_since = self.beyond_since.or(Some(seconds)).filter(|_| beyond);

        match self.beyond_since {
            Some(since) if seconds - since > sustained_s => Err(End::Fault(format!(
                "the limits have held {} back by {:.2} rad over the last plans, more than \
                 {limiting_rad} (tolerances.limiting_rad)",
                self.joint,
                self.total.abs()
            ))),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first of these plans, four a second, that is a fault.
    fn first_fault(gaps: impl Iterator<Item = f64>) -> Option<usize> {
        let mut shortfall = Shortfall::new("joint1", Tolerances::default());
        (gaps.zip(0..100))
            .position(|(gap, plan)| shortfall.add(gap, f64::from(plan) / 4.0).is_err())
    }

    #[test]
    fn gaps_within_the_tolerance_add_up_to_a_fault_unless_the_joint_gets_back_on_track() {
        assert_eq!(first_fault(std::iter::repeat(-0.02)), Some(5));
        assert_eq!(
            first_fault([0.03, 0.03, 0.03, 0.0].into_iter().cycle()),
            None
        );
        assert_eq!(first_fault(std::iter::repeat(0.001)), None);
    }
}
