//! Receives the state that the controller pushes over UDP.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::client::{self, Client};
use super::commands::Angles;
use super::{JOINTS, errors};
use crate::arm::DeviceError;
use crate::clock::{self, Stamp};

/// A real message is about 1 KiB. A longer one than this is cut short, and so unreadable.
const MAX_MESSAGE_BYTES: usize = 16 * 1024;

/// The longest that `receive` waits.
const POLL: Duration = Duration::from_millis(50);

/// The arm counts as moving for `STILL_S` after a joint has turned by another `STILL_ANGLE`
/// (0.001 degree). Firmware versions disagree on the unit of the speed that they report.
const STILL_ANGLE: u32 = 200;
const STILL_S: f64 = 0.05;

#[derive(Clone, Copy)]
pub struct Sample {
    pub angles: Angles,
    pub moving: bool,
}

pub struct Pushed {
    pub sample: Sample,
    pub joint_errors: [u64; JOINTS],
    /// All that is wrong, in words.
    pub trouble: Option<String>,
}

#[derive(Deserialize)]
struct JointStatus {
    joint_position: Angles,
    joint_err_code: [u64; JOINTS],
    joint_en_flag: [u8; JOINTS],
}

pub struct StateSocket {
    socket: UdpSocket,
    pub address: SocketAddr,
    controller: IpAddr,
    buffer: Vec<u8>,
    resting_at: Option<Angles>,
    moved: Option<Stamp>,
}

impl StateSocket {
    /// Listens only on the interface that leads to the controller.
    pub fn bind(client: &Client, port: u16) -> Result<Self, DeviceError> {
        let bind = || -> std::io::Result<Self> {
            let socket = UdpSocket::bind((client.socket().local_addr()?.ip(), port))?;
            socket.set_read_timeout(Some(POLL))?;
            Ok(Self {
                address: socket.local_addr()?,
                socket,
                controller: (*client.address().ip()).into(),
                buffer: vec![0; MAX_MESSAGE_BYTES],
                resting_at: None,
                moved: None,
            })
        };

        bind().map_err(|error| {
            DeviceError::new(format!(
                "cannot listen for the arm's state on UDP port {port} ({error}); set `state_port` \
                 to a free port, or to 0 for any"
            ))
        })
    }

    /// Waits briefly for one datagram. `None` if none came, or it was not this arm's state.
    pub fn receive(&mut self) -> Result<Option<Pushed>, DeviceError> {
        let length = match self.socket.recv_from(&mut self.buffer) {
            Ok((length, sender)) if sender.ip() == self.controller => length,
            Ok(_) => return Ok(None),
            Err(error) if client::is_transient(&error) => return Ok(None),
            Err(error) => {
                let problem = format!("cannot receive state ({error}); check the network link");
                return Err(DeviceError::new(problem));
            }
        };

        let unreadable = |error| {
            DeviceError::new(format!(
                "cannot read the state that the controller pushes ({error}); check that it is an \
                 RM65-B with firmware for generation 3 or 4"
            ))
        };
        let message: Value = serde_json::from_slice(&self.buffer[..length]).map_err(unreadable)?;
        if !client::is_named(&message, "realtime_arm_joint_state") {
            return Ok(None);
        }
        let status = JointStatus::deserialize(&message["joint_status"]).map_err(unreadable)?;

        let mut errors = errors::system(&message);
        for (index, &bits) in status.joint_err_code.iter().enumerate() {
            let enabled = status.joint_en_flag[index] != 0;
            errors.extend(errors::joint(index + 1, bits, enabled));
        }
        Ok(Some(Pushed {
            sample: self.sample(status.joint_position),
            joint_errors: status.joint_err_code,
            trouble: errors::report(&errors),
        }))
    }

    fn sample(&mut self, angles: Angles) -> Sample {
        let now = clock::now();
        if distance(*self.resting_at.get_or_insert(angles), angles) > STILL_ANGLE {
            (self.resting_at, self.moved) = (Some(angles), Some(now));
        }
        Sample {
            angles,
            moving: self.moved.is_some_and(|moved| now.since(moved) < STILL_S),
        }
    }
}

/// The largest difference of any joint, in 0.001 degree.
pub fn distance(a: Angles, b: Angles) -> u32 {
    (a.iter().zip(b).map(|(a, b)| a.abs_diff(b))).fold(0, u32::max)
}
