//! What a rig says about an RM65-B and its gripper.

use std::fmt::Display;
use std::net::SocketAddrV4;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

const JSON_PORT: u16 = 8080;

/// A key, and its problem with the fix.
type Invalid = (String, String);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Settings {
    /// The controller's IPv4 address, with a port if that is not 8080.
    pub address: String,
    /// The local UDP port for pushed state. With 0, the system picks one.
    pub state_port: u16,
    pub rate_hz: u32,
    pub follow: Follow,
    /// The strength of `Follow::Fit` (0 to 100) or `Follow::Filter` (0 to 999).
    pub smoothing: u16,
    /// The command that a fault sends.
    pub stop: Stop,
    /// From the flange to the tool tip, along the last joint's axis.
    pub tool_length_m: f64,
    /// How long pushed state may be missing.
    pub state_timeout_s: f64,
    /// How much pass-through may be on its way, unread by the controller.
    pub max_backlog_s: f64,
    /// The longest time between two frames of a moving arm.
    pub max_gap_s: f64,
    pub gripper: GripperSettings,
}

/// How the controller treats pass-through frames.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Follow {
    /// High follow: the joints get each frame as it is.
    Raw,
    /// High follow, through the controller's curve fit.
    Fit,
    /// High follow, through the controller's filter.
    Filter,
    /// Low follow, which tolerates an unsteady period.
    Low,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    Fast,
    /// Stays on the path.
    Slow,
}

/// A Modbus RTU gripper on the tool port. The defaults are for the CTAG2F90-C.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct GripperSettings {
    /// The tool port's supply is switched to this at start. Without it, the supply is left alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_voltage_v: Option<u8>,
    pub baud: u32,
    pub device: u8,
    pub enable_register: u16,
    /// The first of two registers, high word first.
    pub target_register: u16,
    pub speed_register: u16,
    pub force_register: u16,
    pub start_register: u16,
    /// The first of two registers, high word first.
    pub position_register: u16,
    /// The position when fully open. With `closed_counts` it sets both direction and scale.
    pub open_counts: i32,
    pub closed_counts: i32,
    pub stroke_m: f64,
    /// Written as they are, since sources disagree on whether full scale is 100 or 255.
    pub speed_counts: u16,
    pub force_counts: u16,
    /// How far ahead of moving fingers a hold puts their target, so that they do not turn back.
    pub hold_lead_m: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            address: String::new(),
            state_port: 0,
            rate_hz: 200,
            follow: Follow::Raw,
            smoothing: 0,
            stop: Stop::Fast,
            tool_length_m: 0.2,
            state_timeout_s: 0.1,
            max_backlog_s: 0.05,
            max_gap_s: 0.05,
            gripper: GripperSettings::default(),
        }
    }
}

impl Default for GripperSettings {
    fn default() -> Self {
        Self {
            tool_voltage_v: None,
            baud: 115_200,
            device: 1,
            enable_register: 0x0100,
            target_register: 0x0102,
            speed_register: 0x0104,
            force_register: 0x0105,
            start_register: 0x0108,
            position_register: 0x060D,
            open_counts: 0,
            closed_counts: 9000,
            stroke_m: 0.09,
            speed_counts: 30,
            force_counts: 20,
            hold_lead_m: 0.003,
        }
    }
}

fn require(holds: bool, key: &str, problem: impl ToString) -> Result<(), Invalid> {
    if holds {
        Ok(())
    } else {
        Err((key.into(), problem.to_string()))
    }
}

fn within<T: PartialOrd + Display>(
    key: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), Invalid> {
    let (low, high) = (range.start(), range.end());
    let problem = format!("{value} is out of range; use {low} to {high}");
    require(range.contains(&value), key, problem)
}

impl Settings {
    /// Gives the first key that is wrong, and its problem with the fix.
    pub fn check(&self) -> Result<(), (String, String)> {
        self.socket_address()?;
        within("rate_hz", self.rate_hz, 100..=200)?;
        match self.follow {
            Follow::Fit => within("smoothing", self.smoothing, 0..=100),
            Follow::Filter => within("smoothing", self.smoothing, 0..=999),
            Follow::Raw | Follow::Low => require(
                self.smoothing == 0,
                "smoothing",
                "it has no effect here; remove it, or set follow to \"fit\" or \"filter\"",
            ),
        }?;
        within("tool_length_m", self.tool_length_m, 0.0..=1.0)?;
        within("state_timeout_s", self.state_timeout_s, 0.02..=2.0)?;
        within("max_backlog_s", self.max_backlog_s, 0.02..=2.0)?;
        within("max_gap_s", self.max_gap_s, 0.02..=2.0)?;

        (self.gripper.check()).map_err(|(key, problem)| (format!("gripper.{key}"), problem))
    }

    pub(super) fn socket_address(&self) -> Result<SocketAddrV4, Invalid> {
        let address = self.address.trim();
        let fill_in = "fill in the IP address of the arm's controller";
        require(!address.is_empty(), "address", fill_in)?;

        (address.parse())
            .or_else(|_| address.parse().map(|ip| SocketAddrV4::new(ip, JSON_PORT)))
            .map_err(|_| {
                let problem = format!("{address:?} is not A.B.C.D or A.B.C.D:PORT; {fill_in}");
                ("address".into(), problem)
            })
    }

    pub(super) fn period(&self) -> f64 {
        1.0 / f64::from(self.rate_hz)
    }

    pub(super) fn cycles(&self, seconds: f64) -> u32 {
        (seconds / self.period()).round() as u32
    }
}

impl GripperSettings {
    fn check(&self) -> Result<(), Invalid> {
        require(
            matches!(self.tool_voltage_v, None | Some(12 | 24)),
            "tool_voltage_v",
            "use 12 or 24, or remove it to leave the supply alone",
        )?;
        require(
            [9600, 115_200, 460_800].contains(&self.baud),
            "baud",
            "the tool port lacks that rate; use 9600, 115200 or 460800",
        )?;
        within("device", self.device, 1..=247)?;
        require(
            self.open_counts != self.closed_counts,
            "closed_counts",
            "it equals open_counts; give the positions at the two ends of the stroke",
        )?;
        within("stroke_m", self.stroke_m, 0.001..=0.5)?;
        within("speed_counts", self.speed_counts, 1..=255)?;
        within("force_counts", self.force_counts, 1..=255)?;
        within("hold_lead_m", self.hold_lead_m, 0.0005..=0.02)?;

        let written = [
            ("target_register", self.target_register),
            ("target_register", self.target_register.wrapping_add(1)),
            ("enable_register", self.enable_register),
            ("speed_register", self.speed_register),
            ("force_register", self.force_register),
            ("start_register", self.start_register),
        ];
        for (index, (key, register)) in written.iter().enumerate() {
            if let Some((other, _)) = written[..index].iter().find(|(_, r)| r == register) {
                let problem = format!("{other} uses {register:#06x} too; give each its own");
                return Err((key.to_string(), problem));
            }
        }
        Ok(())
    }
}
