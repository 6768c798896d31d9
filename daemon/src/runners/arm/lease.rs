//! Lets one holder on another host drive the gate and the inlet, for as long as it keeps in touch.

use std::sync::Arc;

use anyhow::{Result, ensure};
use tactus_drivers::clock::Stamp;

use super::{Gate, Inlet};
use crate::messages::JointCommand;
use crate::messages::link::Hold;

/// A lease ends this long after the newest bulletin that its holder has answered. So it ends
/// whichever way the link fails, and old messages cannot prolong it.
pub const LEASE_S: f64 = 0.5;

struct Held {
    hold: Hold,
    came: Stamp,
    /// The last opening that was acted on. One that a stop or a fault has closed stays closed.
    opened: u64,
}

pub struct Lease {
    boot: String,
    gate: Arc<Gate>,
    inlet: Inlet,
    held: Option<Held>,
}

impl Lease {
    pub fn new(boot: &str, gate: Arc<Gate>, inlet: Inlet) -> Self {
        Self {
            boot: boot.into(),
            gate,
            inlet,
            held: None,
        }
    }

    /// The holder's newest hold, and when it came.
    pub fn holder(&self) -> Option<(&Hold, Stamp)> {
        self.held.as_ref().map(|held| (&held.hold, held.came))
    }

    /// Ends a lease that has run out, and says whether that stopped a motion.
    pub fn expire(&mut self, now: Stamp) -> bool {
        let ended = self
            .held
            .take_if(|held| now.since(held.hold.echo) > LEASE_S);
        let moving = ended.is_some() && self.gate.opening().is_some();
        if moving {
            self.gate.close();
        }
        moving
    }

    /// Call `expire` first. The arms go to a new holder only while they are `at_rest`.
    pub fn hear(&mut self, hold: Hold, now: Stamp, at_rest: bool) -> Result<()> {
        ensure!(
            (0.0..=LEASE_S).contains(&now.since(hold.echo)),
            "it is stale"
        );
        ensure!(hold.boot == self.boot, "it is for another boot");
        let Some(held) = &mut self.held else {
            ensure!(hold.opening.is_none(), "its lease has run out");
            ensure!(at_rest, "the arms are still braking");
            self.inlet.hand_to(&hold.lease);
            self.held = Some(Held {
                hold,
                came: now,
                opened: 0,
            });
            return Ok(());
        };
        ensure!(hold.lease == held.hold.lease, "another holder has the arms");
        ensure!(
            hold.serial > held.hold.serial,
            "it is repeated or out of order"
        );

        if hold.recoveries != held.hold.recoveries {
            self.gate.request_recovery();
        }
        match hold.opening {
            None => self.gate.close(),
            Some(first) if first > held.opened => {
                held.opened = first;
                if hold.stops == self.gate.stops() {
                    self.gate.open(first, hold.stops);
                }
            }
            Some(_) => {}
        }
        (held.hold, held.came) = (hold, now);
        Ok(())
    }

    pub fn accept(&mut self, command: &JointCommand, now: Stamp) -> Result<()> {
        ensure!(self.held.is_some(), "nobody holds the arms");
        self.inlet.accept(command, now)
    }

    /// A servo's count of recoveries, as the holder counts them.
    pub fn holders_recoveries(&self, servos: u64) -> u64 {
        let asked = self.holder().map_or(0, |(hold, _)| hold.recoveries);
        asked.wrapping_sub(u64::from(servos != self.gate.recoveries()))
    }
}
