//! An arm host on simulated time: who may drive it, and for how long.

use std::sync::Arc;

use tactus::config::Config;
use tactus::messages::JointCommand;
use tactus::messages::link::Hold;
use tactus::messages::ros::JointTrajectory;
use tactus::rig::Rig;
use tactus::runners::arm::{ArmSide, Gate, LEASE_S, Lease, ServoLoop, simulated};
use tactus_drivers::clock::Stamp;
use tactus_drivers::sim::{Model, Pace, Task};

struct Host {
    rig: Rig,
    gate: Arc<Gate>,
    lease: Lease,
    servo: ServoLoop,
    serial: u64,
}

impl Host {
    /// Held under the lease `a`, with the gate open from command 1 on.
    fn new() -> Self {
        let rig = Rig::new(Config::simulator(Task::Recall, Model::Franka)).unwrap();
        let mut side =
            ArmSide::new(&rig, "", |arm| simulated(arm, Pace::LockStep(Stamp(0)), 0)).unwrap();
        let mut host = Self {
            rig,
            lease: Lease::new("", side.gate.clone(), side.inlet),
            gate: side.gate,
            servo: side.servos.remove(0),
            serial: 0,
        };
        host.say("a", None).unwrap();
        host.say("a", Some(1)).unwrap();
        host
    }

    fn hold(&mut self, lease: &str, opening: Option<u64>) -> Hold {
        self.serial += 1;
        Hold {
            lease: lease.into(),
            serial: self.serial,
            echo: self.servo.at(),
            opening,
            ..Hold::default()
        }
    }

    fn hear(&mut self, hold: Hold) -> Result<(), String> {
        self.lease
            .hear(hold, self.servo.at(), true)
            .map_err(|error| error.to_string())
    }

    fn say(&mut self, lease: &str, opening: Option<u64>) -> Result<(), String> {
        let hold = self.hold(lease, opening);
        self.hear(hold)
    }

    /// Turns the first joint by 0.1 rad.
    fn command(&mut self, lease: &str, sequence: u64) -> Result<(), String> {
        let arm = &self.rig.arms[0];
        let action = [&[0.1], &arm.home[1..]].concat();
        let trajectory = JointTrajectory::new(self.servo.at(), 0.3, &arm.joints, &vec![action; 3]);
        let command = JointCommand::new(lease, 1, sequence, trajectory);
        self.lease
            .accept(&command, self.servo.at())
            .map_err(|error| error.to_string())
    }

    /// Returns the first joint's setpoint.
    fn run(&mut self, seconds: f64) -> f64 {
        let mut setpoint = 0.0;
        for _ in 0..(seconds * 1e3) as u32 {
            self.lease.expire(self.servo.at());
            setpoint = self.servo.cycle().commanded[0];
        }
        setpoint
    }
}

#[test]
fn holder_drives_and_nobody_else_does() {
    let mut host = Host::new();
    assert!(host.say("b", None).unwrap_err().contains("another holder"));
    assert!(host.command("b", 1).unwrap_err().contains("another boot"));
    assert_eq!(host.run(0.05), 0.0);

    host.command("a", 2).unwrap();
    for sequence in [2, 1] {
        assert!(
            host.command("a", sequence)
                .unwrap_err()
                .contains("repeated or out of order")
        );
    }
    assert!((host.run(0.4) - 0.1).abs() < 1e-3);
}

#[test]
fn repeated_reordered_and_stale_holds_neither_open_the_gate_nor_keep_the_lease() {
    let mut host = Host::new();
    let (opens, closes, late) = (
        host.hold("a", Some(5)),
        host.hold("a", None),
        host.hold("a", Some(9)),
    );
    host.hear(closes.clone()).unwrap();
    for hold in [opens, closes] {
        assert!(
            host.hear(hold)
                .unwrap_err()
                .contains("repeated or out of order")
        );
    }
    assert_eq!(host.gate.opening(), None);

    // A hold that was long on its way counts from when it was made.
    host.run(0.8 * LEASE_S);
    host.hear(late.clone()).unwrap();
    host.run(0.3 * LEASE_S);
    assert!(host.lease.holder().is_none() && host.gate.opening().is_none());
    assert!(
        host.hear(Hold {
            opening: None,
            ..late
        })
        .unwrap_err()
        .contains("stale")
    );
}

#[test]
fn motion_does_not_resume_when_a_lost_holder_returns() {
    let mut host = Host::new();
    host.run(1.1 * LEASE_S);

    assert!(host.say("a", Some(1)).unwrap_err().contains("run out"));
    assert!(host.command("a", 1).unwrap_err().contains("nobody holds"));
    assert_eq!(host.run(0.3), 0.0);

    // Nor does one that knew an earlier run of this host get the arms on that run's terms.
    let hold = Hold {
        boot: "earlier".into(),
        ..host.hold("a", None)
    };
    assert!(host.hear(hold).unwrap_err().contains("another boot"));
}

#[test]
fn next_holder_waits_for_rest_and_counts_its_own_commands() {
    let mut host = Host::new();
    host.command("a", 500).unwrap();
    host.gate.close();
    host.run(1.1 * LEASE_S);

    let hold = host.hold("b", None);
    assert!(host.lease.hear(hold, host.servo.at(), false).is_err());
    host.say("b", None).unwrap();
    host.say("b", Some(1)).unwrap();
    assert!(host.command("a", 501).is_err());
    assert_eq!(host.run(0.05), 0.0);

    host.command("b", 2).unwrap();
    assert!(host.run(0.4) > 0.09);
}

#[test]
fn stop_at_the_host_ends_the_motion_and_cancels_a_start_on_its_way() {
    let mut host = Host::new();
    host.gate.stop();
    for opening in [1, 7] {
        host.say("a", Some(opening)).unwrap();
        assert_eq!(host.gate.opening(), None);
    }

    for (opening, opened) in [(7, None), (8, Some(8))] {
        let hold = host.hold("a", Some(opening));
        host.hear(Hold { stops: 1, ..hold }).unwrap();
        assert_eq!(host.gate.opening(), opened);
    }
}
