//! From a new connection to a known controller that pushes healthy state.

use super::Settings;
use super::client::Client;
use super::commands;
use super::state::{Pushed, Sample, StateSocket};
use crate::arm::DeviceError;
use crate::clock;

/// How long the first state, or the first without errors, may take.
const PATIENCE_S: f64 = 1.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Generation {
    Third = 3,
    Fourth = 4,
}

pub struct Identity {
    pub product: String,
    pub generation: Generation,
    pub firmware: String,
}

pub fn identify(client: &mut Client) -> Result<Identity, DeviceError> {
    let info = client.ask(&commands::SOFTWARE_INFO)?;
    let product = info["Product_version"].as_str().unwrap_or("unnamed arm");
    let firmware = info["ctrl_info"]["version"].as_str().unwrap_or("unknown");
    // Generation 3 does not name itself.
    let version = (info.get("robot_controller_version")).map_or("3".into(), |v| v.to_string());
    let version = version.trim_matches('"');

    let generation = match version.split('.').next() {
        Some("3") => Some(Generation::Third),
        Some("4") => Some(Generation::Fourth),
        _ => None,
    };
    // The RM65 variants with a force sensor have a longer last link.
    let generation = generation.filter(|_| product.starts_with("RM65-B"));
    let generation = generation.ok_or_else(|| {
        DeviceError::new(format!(
            "found {product} with a controller of generation {version} at {}, but this driver \
             supports the RM65-B with generation 3 or 4; check `address`",
            client.address()
        ))
    })?;

    Ok(Identity {
        product: product.into(),
        generation,
        firmware: firmware.into(),
    })
}

/// A controller that is ready for pass-through.
pub struct Ready {
    pub client: Client,
    pub identity: Identity,
    pub states: StateSocket,
    pub sample: Sample,
}

/// What to do about errors that the controller already has.
#[derive(Clone, Copy, PartialEq)]
pub enum Errors {
    Refuse,
    Clear,
}

pub fn greet(
    mut client: Client,
    settings: &Settings,
    errors: Errors,
) -> Result<Ready, DeviceError> {
    let identity = identify(&mut client)?;
    if errors == Errors::Clear {
        // The fault's own stop may not have got through. A stopped arm may refuse this one.
        client.ask(&commands::stop(settings.stop))?;
    }

    let mut states = StateSocket::bind(&client, settings.state_port)?;
    client.order(&commands::push_state_to(states.address))?;
    let mut state = wait_for(&client, &mut states, |_| true)?;

    if errors == Errors::Clear {
        for (index, &bits) in state.joint_errors.iter().enumerate() {
            if bits != 0 {
                client.order(&commands::clear_joint_error(index + 1))?;
            }
        }
        client.order(&commands::CLEAR_SYSTEM_ERROR)?;
        state = wait_for(&client, &mut states, |state| state.trouble.is_none())?;
    }

    match (state.trouble, errors) {
        (None, _) => Ok(Ready {
            client,
            identity,
            states,
            sample: state.sample,
        }),
        (Some(trouble), Errors::Clear) => Err(DeviceError::new(trouble)),
        (Some(trouble), Errors::Refuse) => Err(DeviceError::new(format!(
            "{trouble}; then clear the error in the teach pendant"
        ))),
    }
}

/// The first state that is `wanted`, or failing that the last.
fn wait_for(
    client: &Client,
    states: &mut StateSocket,
    wanted: impl Fn(&Pushed) -> bool,
) -> Result<Pushed, DeviceError> {
    let deadline = clock::now().plus(PATIENCE_S);
    let mut last = None;
    while clock::now() < deadline && !last.as_ref().is_some_and(&wanted) {
        last = states.receive()?.or(last);
    }

    last.ok_or_else(|| {
        DeviceError::new(format!(
            "the controller answers over TCP, but no state came from {} to UDP {} in \
             {PATIENCE_S} s; set `state_port` and open it in the firewall, and use no NAT between \
             this host and the arm",
            client.address().ip(),
            states.address
        ))
    })
}
