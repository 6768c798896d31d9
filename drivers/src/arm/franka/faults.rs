//! Words for what went wrong with the robot, and for what to do about it.

use franka::{Errors, FrankaError, RobotMode, RobotState};

use super::{Model, Settings};

/// franka-rs's text on one line, without its prefix.
pub fn plain(error: &FrankaError) -> String {
    let text = error.to_string().replace('\n', "; ");
    let text = text.trim_start_matches("libfranka: ");
    text.trim_end_matches(['.', '!']).into()
}

/// Why the robot cannot start a motion now, if it cannot.
pub fn refusal(state: &RobotState) -> Option<String> {
    Some(match state.robot_mode {
        RobotMode::Idle => return None,
        RobotMode::Guiding => {
            "the robot is in guiding mode; let go of its guiding buttons, then recover".into()
        }
        RobotMode::UserStopped => "the robot is user-stopped; release the user stop (on an FR3, \
             choose Execution in Desk), then recover"
            .into(),
        RobotMode::Reflex => reflex(&state.last_motion_errors),
        RobotMode::Move => "another program is moving the robot; end it, then recover".into(),
        RobotMode::AutomaticErrorRecovery => {
            "the robot is still recovering from an error; wait, then recover".into()
        }
        RobotMode::Other => {
            "the robot is not ready; unlock its joints in Desk, then recover".into()
        }
    })
}

fn reflex(errors: &Errors) -> String {
    let fix = if errors.get("communication_constraints_violation") {
        "packets came late: use a real-time kernel and a cable straight to the control box"
    } else if errors.get("joint_reflex") || errors.get("cartesian_reflex") {
        "clear the arm's way, or if it touched nothing check the load in Desk and the \
         collision_* settings"
    } else {
        "check the arm's surroundings, and tighten its limits if this repeats"
    };
    let names = match errors.names() {
        names if names.is_empty() => "no cause given".into(),
        names => names.join(", "),
    };
    format!("the robot stopped with a reflex ({names}); {fix}, then recover")
}

pub fn cause(error: &FrankaError, settings: &Settings) -> String {
    let address = &settings.address;
    match error {
        FrankaError::Control(control) if control.last_motion_errors.any() => {
            reflex(&control.last_motion_errors)
        }
        FrankaError::IncompatibleVersion { server_version, .. } => {
            let fix = match *server_version {
                version if version == Model::Panda.version() => "set model = \"panda\"",
                version if version == Model::Fr3.version() => "set model = \"fr3\"",
                _ => "update its system in Desk (a Panda to 4.2.1 or later, an FR3 to 5.9)",
            };
            format!(
                "the robot at {address} speaks FCI version {server_version}, and the {} driver \
                 version {}; {fix}",
                settings.model.name(),
                settings.model.version()
            )
        }
        FrankaError::Network(text) if text.contains("UDP receive") => format!(
            "no state came from the robot at {address} for 1 s; check the cable, and that no \
             firewall drops its UDP packets"
        ),
        FrankaError::Network(_) | FrankaError::Protocol(_) => format!(
            "no connection to the robot at {address} ({}); check the address and the cable, and \
             that FCI is active in Desk and has no other client",
            plain(error)
        ),
        _ => format!("the robot says: {}; see Desk, then recover", plain(error)),
    }
}

/// What led up to a fault.
pub fn last_state(state: &RobotState) -> String {
    format!(
        "last state: position {:.3?} rad, velocity {:.2?} rad/s, outside torque {:.1?} Nm, \
         {:.0}% of commands in time",
        state.q,
        state.dq,
        state.tau_ext_hat_filtered,
        state.control_command_success_rate * 100.0
    )
}
