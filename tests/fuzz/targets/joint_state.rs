//! A JointState in CDR as a Zenoh arm's position, both before a motion and in the middle of one.

#![no_main]

use std::cell::RefCell;
use std::rc::Rc;

use tactus::messages::ros::{JointState, Message};
use tactus::runners::arm::simulated;
use tactus_drivers::Joints;
use tactus_drivers::arm::{Arm, ArmState, DeviceError};
use tactus_drivers::clock::Stamp;
use tactus_drivers::sim::Pace;
use tactus_fuzz::servo::{Bench, RIG, home, nudge};

/// Like a Zenoh arm, it is wherever it was last said to be, but it keeps simulated time.
struct Reported {
    position: Rc<RefCell<Joints>>,
    at: Stamp,
}

impl Arm for Reported {
    fn period(&self) -> f64 {
        0.001
    }

    fn describe(&self) -> String {
        String::new()
    }

    fn read(&mut self) -> Result<ArmState, DeviceError> {
        self.at = self.at.plus(self.period());
        Ok(ArmState {
            at: self.at,
            position: self.position.borrow().clone(),
        })
    }

    fn engage(&mut self) -> Result<Joints, DeviceError> {
        Ok(self.position.borrow().clone())
    }

    fn write(&mut self, setpoint: &Joints) -> Result<(), DeviceError> {
        assert!(setpoint.iter().all(|position| position.is_finite()));
        Ok(())
    }

    fn release(&mut self) -> Result<(), DeviceError> {
        Ok(())
    }

    fn recover(&mut self) -> Result<(), DeviceError> {
        Ok(())
    }
}

fn seeds() -> [Vec<u8>; 3] {
    [home(), vec![f64::MAX], vec![f64::NAN]]
        .map(|position| JointState::new(Stamp(0), &RIG.joint_names(), &position).to_cdr())
}

fn report(bytes: &[u8]) {
    let Ok(state) = JointState::from_cdr(bytes) else {
        return;
    };
    let arm = &RIG.arms[0];
    let mut reported = arm.home.clone();
    for (joint, position) in state.positions_of(&arm.joints) {
        reported[joint] = position;
    }
    if reported == arm.home {
        return;
    }

    for cycles_before in [0, 3] {
        let position = Rc::new(RefCell::new(arm.home.clone()));
        let mut bench = Bench::started(|arm| {
            let (_, gripper) = simulated(arm, Pace::LockStep(Stamp(0)), 0);
            let (position, at) = (position.clone(), Stamp(0));
            (Box::new(Reported { position, at }), gripper)
        });

        assert!(bench.send(nudge(3)));
        bench.run(cycles_before);
        position.replace(reported.clone());
        bench.run(5);
    }
}

libfuzzer_sys::fuzz_target!(init: tactus_fuzz::sow(seeds()), |bytes: &[u8]| report(bytes));
