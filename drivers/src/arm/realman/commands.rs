//! The arm's commands, byte for byte as Realman's SDK sends them, and the units of the wire.

use std::fmt::Write;
use std::net::SocketAddr;

use arrayvec::ArrayString;

use super::model::{PASS_THROUGH_DEG_S, RANGE_DEG};
use super::{Follow, JOINTS, Settings, Stop};
use crate::Joints;

/// Joint positions in 0.001 degree.
pub type Angles = [i32; JOINTS];

/// A command's line, and the name under which its reply comes.
pub struct Request<Line = String> {
    pub line: Line,
    pub reply: &'static str,
}

pub const PROBE: Request<&str> = Request {
    line: "{\"command\":\"get_joint_degree\"}\r\n",
    reply: "joint_degree",
};

pub const SOFTWARE_INFO: Request<&str> = Request {
    line: "{\"command\":\"get_arm_software_info\"}\r\n",
    reply: "arm_software_info",
};

pub const CLEAR_SYSTEM_ERROR: Request<&str> = Request {
    line: "{\"command\":\"clear_system_err\"}\r\n",
    reply: "clear_system_err",
};

pub fn stop(kind: Stop) -> Request<&'static str> {
    match kind {
        Stop::Fast => Request {
            line: "{\"command\":\"set_arm_stop\"}\r\n",
            reply: "set_arm_stop",
        },
        Stop::Slow => Request {
            line: "{\"command\":\"set_arm_slow_stop\"}\r\n",
            reply: "set_arm_slow_stop",
        },
    }
}

/// A command that is answered under its own name. `fields` are the rest of its JSON object.
pub fn request(name: &'static str, fields: String) -> Request {
    Request {
        line: format!("{{\"command\":\"{name}\",{fields}}}\r\n"),
        reply: name,
    }
}

/// `joint` counts from 1.
pub fn clear_joint_error(joint: usize) -> Request {
    let fields = format!(r#""joint_clear_err":{joint}"#);
    request("set_joint_clear_err", fields)
}

/// Asks for state every 5 ms, the fastest that the controller offers.
pub fn push_state_to(address: SocketAddr) -> Request {
    let (ip, port) = (address.ip(), address.port());
    let fields = format!(r#""enable":true,"cycle":1,"port":{port},"ip":"{ip}""#);
    request("set_realtime_push", fields)
}

pub fn pass_through(angles: Angles, settings: &Settings) -> ArrayString<192> {
    let [a, b, c, d, e, f] = angles;
    let (high, mode) = match settings.follow {
        Follow::Raw => (true, 0),
        Follow::Fit => (true, 1),
        Follow::Filter => (true, 2),
        Follow::Low => (false, 0),
    };

    let mut line = ArrayString::new();
    write!(
        line,
        "{{\"command\":\"movej_canfd\",\"joint\":[{a},{b},{c},{d},{e},{f}],\"follow\":{high},\
         \"expand\":0,\"trajectory_mode\":{mode},\"radio\":{}}}\r\n",
        settings.smoothing
    )
    .expect("the widest numbers make a line of under 192 bytes");
    line
}

pub fn radians(angles: Angles) -> Joints {
    let radians = angles.map(|angle| (f64::from(angle) / 1000.0).to_radians());
    radians.into_iter().collect()
}

/// The frame for `setpoint`, if the joints may go there from `last` in one `period`. Neither the
/// SDK nor the protocol checks any of this.
pub fn frame(setpoint: &Joints, last: Angles, period: f64) -> Result<Angles, String> {
    if setpoint.len() != JOINTS {
        return Err(format!("{} joints, not {JOINTS}", setpoint.len()));
    }

    let mut angles = last;
    for (index, (angle, asked)) in angles.iter_mut().zip(setpoint).enumerate() {
        let (joint, degrees, range) = (index + 1, asked.to_degrees(), RANGE_DEG[index]);
        // Cut toward zero like the SDK. The nudge lets a reported angle come back unchanged.
        let cut = (degrees * 1000.0 + 1e-6_f64.copysign(degrees)).trunc();
        if !(0.0..=range * 1000.0).contains(&cut.abs()) {
            return Err(format!("joint{joint} at {degrees:.3} deg, limit {range}"));
        }

        let speed = (cut - f64::from(*angle)).abs() / 1000.0 / period;
        if speed > PASS_THROUGH_DEG_S {
            return Err(format!(
                "joint{joint} at {speed:.0} deg/s, limit {PASS_THROUGH_DEG_S}"
            ));
        }
        *angle = cut as i32;
    }
    Ok(angles)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reported_angle_goes_back_unchanged() {
        for angle in -360_000..=360_000 {
            let angles = [0, 0, 0, 0, 0, angle];
            assert_eq!(frame(&radians(angles), angles, 0.005), Ok(angles));
        }
    }
}
