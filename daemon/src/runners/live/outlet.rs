//! The tick thread's way to the arms: it opens the gate, and numbers and queues joint commands.

use std::sync::Arc;

use crossbeam::channel::Sender;
use tactus_drivers::clock;

use crate::messages::JointCommand;
use crate::messages::ros::JointTrajectory;
use crate::runners::arm::Gate;

pub struct Outlet {
    pub gate: Arc<Gate>,
    boot: String,
    sequence: u64,
    commands: Sender<JointCommand>,
    /// The gate never opens, and no command leaves.
    pub dry_run: bool,
}

impl Outlet {
    pub fn new(boot: &str, gate: Arc<Gate>, commands: Sender<JointCommand>, dry_run: bool) -> Self {
        Self {
            gate,
            boot: boot.into(),
            sequence: 0,
            commands,
            dry_run,
        }
    }

    /// Opens the gate, unless a stop has come since its count of stops was `stops`.
    pub fn open(&mut self, stops: u64) -> Result<(), String> {
        self.sequence += 1;
        if self.dry_run || self.gate.open(self.sequence, stops) {
            Ok(())
        } else {
            Err("a stop overtook it".into())
        }
    }

    /// Drops a command that has expired during a backlog. If the queue is full it is dropped too,
    /// and the servo brakes as on any silence. Returns whether it was sent.
    pub fn try_send(&mut self, episode: u64, trajectory: JointTrajectory) -> bool {
        let command = JointCommand::new(&self.boot, episode, self.sequence, trajectory);
        self.sequence += 1;
        !self.dry_run
            && command.tag.expiry_ns > clock::now()
            && self.commands.try_send(command).is_ok()
    }
}
