//! The CTAG2F90-C gripper. Each call waits for its replies, so commands cannot pile up.
//!
//! It has no stop command, only a target. Moving the target to fingers that press on something
//! would end the grip, so a hold changes it only for fingers that are seen to move.

use std::net::SocketAddrV4;
use std::time::Duration;

use super::GripperSettings;
use super::modbus::Modbus;
use crate::arm::{DeviceError, Gripper};
use crate::clock::{self, Stamp};

/// Fingers that travel less than this are still.
const STILL_M: f64 = 0.0005;
/// How long `hold` itself watches the fingers, and how often it looks. `width` watches on.
const WATCH_S: f64 = 0.1;
const WATCH_PAUSE: Duration = Duration::from_millis(5);
/// How long a gripper may take to answer after its supply is switched on.
const BOOT_S: f64 = 3.0;
const REDIAL_S: f64 = 0.1;
/// A position this far outside the stroke, as a share of it, shows a wrong register map.
const RANGE_SLACK: f64 = 0.1;

#[derive(Clone, Copy)]
enum Fingers {
    /// No command of ours can take them far.
    Settled,
    Sent {
        target: f64,
    },
    /// Asked to hold at `width`, with the target left as it was.
    Watched {
        target: f64,
        width: f64,
    },
}

pub struct Ctag {
    address: SocketAddrV4,
    settings: GripperSettings,
    /// Dropped at any error, which discards what is unsent and any late reply.
    bus: Option<Modbus>,
    redial_at: Stamp,
    /// Speed, force and enable have been written on this connection.
    prepared: bool,
    /// The target that the gripper has acknowledged on this connection.
    running_to: Option<i32>,
    fingers: Fingers,
}

impl Ctag {
    /// Writes no register, so the fingers stay as they are.
    pub fn open(address: SocketAddrV4, settings: &GripperSettings) -> Result<Self, DeviceError> {
        let mut gripper = Self {
            address,
            settings: settings.clone(),
            bus: None,
            redial_at: clock::now(),
            prepared: false,
            running_to: None,
            fingers: Fingers::Settled,
        };

        let mut deadline = clock::now();
        if let Some(volts) = settings.tool_voltage_v {
            gripper.on_bus(|bus, _| bus.switch_supply(volts))?;
            deadline = clock::now().plus(BOOT_S);
        }
        loop {
            match gripper.measure() {
                Ok(_) => return Ok(gripper),
                Err(error) if clock::now() >= deadline => return Err(error),
                Err(_) => {}
            }
        }
    }

    fn on_bus<T>(
        &mut self,
        action: impl FnOnce(&mut Modbus, &GripperSettings) -> Result<T, DeviceError>,
    ) -> Result<T, DeviceError> {
        let bus = self.bus.take().map(Ok).unwrap_or_else(|| {
            clock::sleep_until(self.redial_at);
            Modbus::dial(self.address, &self.settings)
        });

        let done = bus.and_then(|mut bus| {
            let value = action(&mut bus, &self.settings)?;
            self.bus = Some(bus);
            Ok(value)
        });
        done.map_err(|error| {
            (self.prepared, self.running_to) = (false, None);
            self.redial_at = clock::now().plus(REDIAL_S);
            DeviceError::new(format!("gripper: {error}"))
        })
    }

    /// The closed position and the signed distance from there to the open one, in counts.
    fn scale(&self) -> (f64, f64) {
        let closed = f64::from(self.settings.closed_counts);
        (closed, f64::from(self.settings.open_counts) - closed)
    }

    fn measure(&mut self) -> Result<f64, DeviceError> {
        let counts = self.on_bus(|bus, map| bus.read_long(map.position_register))?;
        let (closed, span) = self.scale();
        let share = (f64::from(counts) - closed) / span;

        if !(-RANGE_SLACK..=1.0 + RANGE_SLACK).contains(&share) {
            return Err(DeviceError::new(format!(
                "gripper: it reports position {counts}, outside {} to {}; check \
                 `gripper.position_register`, `gripper.open_counts` and `gripper.closed_counts`",
                self.settings.open_counts, self.settings.closed_counts
            )));
        }
        Ok(share.clamp(0.0, 1.0) * self.settings.stroke_m)
    }

    fn send(&mut self, width: f64) -> Result<(), DeviceError> {
        let (closed, span) = self.scale();
        let share = (width / self.settings.stroke_m).clamp(0.0, 1.0);
        let counts = (closed + share * span).round() as i32;
        if self.running_to == Some(counts) {
            return Ok(());
        }

        let prepared = self.prepared;
        self.on_bus(|bus, map| {
            // The target goes first, so that enabling cannot start a move to an old one.
            bus.write_long(map.target_register, counts)?;
            if !prepared {
                bus.write_word(map.speed_register, map.speed_counts)?;
                bus.write_word(map.force_register, map.force_counts)?;
                bus.write_word(map.enable_register, 1)?;
            }
            bus.write_word(map.start_register, 1)
        })?;
        (self.prepared, self.running_to) = (true, Some(counts));
        Ok(())
    }

    /// Measures the fingers, and stops them if they should hold and have moved.
    fn watch(&mut self) -> Result<f64, DeviceError> {
        let now = self.measure()?;
        if let Fingers::Watched { target, width } = self.fingers
            && (now - width).abs() > STILL_M
        {
            let lead = self.settings.hold_lead_m;
            let away_from_target = (target - now) * (now - width) < 0.0;

            if away_from_target && self.running_to.is_some() {
                // An object pushes them back, so they are still gripping it.
                self.fingers = Fingers::Watched { target, width: now };
            } else {
                // After a lost command they may be on an older move. Closing loosens nothing.
                let target = if away_from_target { 0.0 } else { target };
                self.send(target.clamp(now - lead, now + lead))?;
                self.fingers = Fingers::Settled;
            }
        }
        Ok(now)
    }
}

impl Gripper for Ctag {
    fn width(&mut self, _: Stamp) -> Result<f64, DeviceError> {
        self.watch()
    }

    fn move_to(&mut self, width: f64) -> Result<(), DeviceError> {
        if !width.is_finite() {
            return Err(DeviceError::new(format!(
                "gripper: refused an opening of {width}; this is a bug in Tactus, please report it"
            )));
        }
        // After an error, nothing is written until the gripper answers again.
        if self.bus.is_none() {
            self.measure()?;
        }

        // A command may take effect even though its reply is lost.
        self.fingers = Fingers::Sent { target: width };
        self.send(width)
    }

    fn hold(&mut self) -> Result<(), DeviceError> {
        if let Fingers::Sent { target } = self.fingers {
            let width = self.measure()?;
            self.fingers = Fingers::Watched { target, width };
        }

        let deadline = clock::now().plus(WATCH_S);
        while matches!(self.fingers, Fingers::Watched { .. }) && clock::now() < deadline {
            std::thread::sleep(WATCH_PAUSE);
            self.watch()?;
        }
        Ok(())
    }
}
