//! The servo: one setpoint a cycle, from which the arm can always brake inside its envelope.
//!
//! Each cycle proposes a step toward the reference and takes it only if a full brake from there
//! stays within the limits. Otherwise the arm goes on along the last brake that was proven. So the
//! limits hold by induction, whatever the waypoints are. Nothing here allocates or reads a clock.

use super::brake::Brake;
use super::tracker::track;
use super::trajectory::Reference;
use super::{Envelope, JointMotion, MotionFault, Trajectory};
use crate::clock::Stamp;
use crate::{Joints, PerJoint};

/// Below these, in radians and seconds, a joint counts as still.
const STILL_VELOCITY: f64 = 1e-4;
const STILL_ACCELERATION: f64 = 1e-2;

#[derive(Clone, Debug)]
pub struct Setpoint {
    pub position: Joints,
    /// The gripper's target in metres; `None` means hold.
    pub gripper: Option<f64>,
    /// A limit shaped this setpoint.
    pub limited: bool,
    pub moving: bool,
}

pub struct Servo {
    envelope: Envelope,
    /// The envelope, stretched to hold this motion's start. Brakes are proven against it.
    bounds: Envelope,
    period: f64,
    commanded: PerJoint<JointMotion>,
    asked: Joints,
    reference: Option<Reference>,
    /// The proven way to rest, and how many of its cycles have been taken.
    brakes: PerJoint<Brake>,
    braked_cycles: u32,
    /// When the last reference ran out without a stop.
    silent_since: Option<Stamp>,
    limited_for: f64,
    off_setpoint_for: f64,
    fault: Option<MotionFault>,
}

impl Servo {
    /// A servo at rest at `position`. It starts in fault if that is outside the envelope.
    pub fn new(envelope: Envelope, period: f64, position: &Joints) -> Self {
        let mut servo = Self {
            bounds: envelope.clone(),
            envelope,
            period,
            commanded: PerJoint::new(),
            asked: Joints::new(),
            reference: None,
            brakes: PerJoint::new(),
            braked_cycles: 0,
            silent_since: None,
            limited_for: 0.0,
            off_setpoint_for: 0.0,
            fault: None,
        };
        servo.rest_at(position);
        servo
    }

    pub fn fault(&self) -> Option<MotionFault> {
        self.fault.clone()
    }

    /// Replaces the reference, starting from the commanded state. Ignored while in fault.
    pub fn follow(&mut self, now: Stamp, trajectory: &Trajectory) {
        let finite = trajectory.iter().all(|waypoint| {
            waypoint.position.len() == self.commanded.len()
                && (waypoint.position.iter().chain(&waypoint.gripper)).all(|x| x.is_finite())
        });
        if !finite {
            self.latch(MotionFault::NotFinite);
        }

        if self.fault.is_some() {
            return;
        }

        match Reference::join(now, &self.commanded, self.asked.clone(), trajectory) {
            Some(reference) => (self.reference, self.silent_since) = (Some(reference), None),
            // Commands that always come too late are as bad as none.
            None => self.silent_since = self.silent_since.or(Some(now)),
        }
    }

    /// Forgets the reference. The next setpoint is the first of the brake.
    pub fn stop(&mut self) {
        self.reference = None;
        self.silent_since = None;
        self.limited_for = 0.0;
    }

    /// Stops, and ignores trajectories until the fault is cleared. The first cause is the one that is kept.
    pub fn latch(&mut self, fault: MotionFault) {
        self.stop();
        self.fault.get_or_insert(fault);
    }

    pub fn clear_fault(&mut self) {
        self.fault = None;
    }

    /// Starts afresh where an arm at rest is. That is a fault only if it is well outside the envelope.
    pub fn rest_at(&mut self, measured: &Joints) {
        self.stop();
        self.commanded = measured.iter().copied().map(JointMotion::at_rest).collect();
        self.asked = measured.clone();
        self.brakes = self.brakes_from(&self.commanded);
        self.off_setpoint_for = 0.0;
        self.bounds.stretch(&self.envelope, measured);
        self.fault = self.envelope.check_start(measured).err();
    }

    /// Advances one cycle from `now`, when the arm was at `measured`.
    pub fn step(&mut self, now: Stamp, measured: &Joints) -> Setpoint {
        self.watch_following(measured);

        let mut limited = false;
        let mut gripper = None;
        let mut stepped = false;

        let knot = self.reference.as_ref().map(|path| path.heading_for(now));
        match (&self.reference, knot) {
            (Some(reference), Some(Some(knot))) => {
                let mut next = PerJoint::new();
                for (joint, limits) in self.envelope.joints.iter().enumerate() {
                    let target = reference.target(knot, joint, now);
                    let (motion, shaped) =
                        track(self.commanded[joint], &target, limits, self.period);
                    self.asked[joint] = target.asked;
                    limited |= shaped;
                    next.push(motion);
                }
                gripper = reference.gripper(knot);
                stepped = self.take_if_stoppable(next);
                limited |= !stepped;
            }
            (Some(_), _) => {
                self.reference = None;
                self.silent_since = Some(now);
            }
            (None, _) => self.watch_silence(now),
        }

        if !stepped {
            self.brake();
        }
        let position = self.position();
        if self.reference.is_some() {
            self.watch_limiting(&position);
        } else {
            self.asked.clone_from(&position);
        }

        Setpoint {
            position,
            gripper,
            limited,
            moving: self.moving(),
        }
    }

    /// The last setpoint.
    pub fn position(&self) -> Joints {
        self.commanded.iter().map(|joint| joint.position).collect()
    }

    pub fn moving(&self) -> bool {
        self.commanded.iter().any(|joint| {
            joint.velocity.abs() > STILL_VELOCITY || joint.acceleration.abs() > STILL_ACCELERATION
        })
    }

    fn brakes_from(&self, motion: &[JointMotion]) -> PerJoint<Brake> {
        (motion.iter().zip(&self.envelope.joints))
            .map(|(&motion, limits)| Brake::new(motion, limits))
            .collect()
    }

    fn take_if_stoppable(&mut self, next: PerJoint<JointMotion>) -> bool {
        let brakes = self.brakes_from(&next);
        let stoppable = self.bounds.contains(&brakes, self.period);
        if stoppable {
            self.commanded = next;
            self.brakes = brakes;
            self.braked_cycles = 0;
        }
        stoppable
    }

    fn brake(&mut self) {
        self.braked_cycles = self.braked_cycles.saturating_add(1);
        let time = f64::from(self.braked_cycles) * self.period;
        self.commanded = self.brakes.iter().map(|brake| brake.at(time)).collect();
    }

    fn watch_silence(&mut self, now: Stamp) {
        let limit = self.envelope.tolerances.silence_s;
        if self
            .silent_since
            .is_some_and(|since| now.since(since) > limit)
        {
            self.latch(MotionFault::Silence);
        }
    }

    fn watch_limiting(&mut self, commanded: &Joints) {
        let (joint, gap) = widest_gap(&self.asked, commanded);
        self.limited_for =
            self.accrue(self.limited_for, gap, self.envelope.tolerances.limiting_rad);

        if self.limited_for > self.envelope.tolerances.sustained_s {
            self.latch(MotionFault::Limited {
                joint,
                asked: self.asked[joint],
                commanded: commanded[joint],
            });
        }
    }

    fn watch_following(&mut self, measured: &Joints) {
        let commanded = self.position();
        let (joint, gap) = widest_gap(&commanded, measured);
        let tolerances = self.envelope.tolerances;
        self.off_setpoint_for = self.accrue(self.off_setpoint_for, gap, tolerances.following_rad);

        if self.off_setpoint_for > tolerances.sustained_s {
            self.latch(MotionFault::Following {
                joint,
                commanded: commanded[joint],
                measured: measured[joint],
            });
        }
    }

    /// Time over a tolerance drains slowly rather than resetting, so an oscillation counts too.
    fn accrue(&self, so_far: f64, gap: f64, tolerance: f64) -> f64 {
        if gap <= tolerance {
            (so_far - self.period).max(0.0)
        } else {
            so_far + self.period
        }
    }
}

/// The joint at which two positions differ most, and by how much. NaN counts as the most.
fn widest_gap(a: &Joints, b: &Joints) -> (usize, f64) {
    (a.iter().zip(b).map(|(a, b)| (a - b).abs()).enumerate())
        .max_by(|x, y| x.1.total_cmp(&y.1))
        .unwrap_or_default()
}
