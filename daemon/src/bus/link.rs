//! Both ends of the link between `tactus run` and `tactus arm`. Each is a queue of what has come,
//! and puts that may be lost: every message but a joint command repeats the whole state.

use anyhow::Result;
use crossbeam::channel::{Receiver, Sender, bounded};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tactus_drivers::clock::{self, Stamp};
use zenoh::pubsub::Publisher;
use zenoh::sample::Sample;
use zenoh::{Session, Wait};

use super::{Keys, joint_commands, key, real_time_publisher, zenoh_error};
use crate::messages::JointCommand;
use crate::messages::link::{Bulletin, Hold};

/// More than a lease's worth.
const BACKLOG: usize = 256;

pub enum FromHolder {
    Hold(Hold),
    Command(JointCommand),
}

/// A message, or why it could not be read, with the instant at which it came.
pub type Arrival<T> = (Stamp, Result<T>);

pub struct End<T> {
    pub arrivals: Receiver<Arrival<T>>,
    publisher: Publisher<'static>,
}

fn parse<T: DeserializeOwned>(sample: &Sample) -> Result<T> {
    Ok(serde_json::from_slice(&sample.payload().to_bytes())?)
}

fn subscribe<T: Send + 'static>(
    session: &Session,
    key: String,
    queue: Sender<Arrival<T>>,
    decode: fn(&Sample) -> Result<T>,
) -> Result<()> {
    (session.declare_subscriber(key))
        .callback(move |sample| drop(queue.try_send((clock::now(), decode(&sample)))))
        .background()
        .wait()
        .map_err(zenoh_error)
}

pub fn holder_end(session: &Session, keys: &Keys) -> Result<End<Bulletin>> {
    let (queue, arrivals) = bounded(BACKLOG);
    subscribe(session, keys.key(key::BULLETIN), queue, parse)?;
    let publisher = real_time_publisher(session, &keys.key(key::HOLD))?;
    Ok(End {
        arrivals,
        publisher,
    })
}

pub fn host_end(session: &Session, keys: &Keys) -> Result<End<FromHolder>> {
    let (queue, arrivals) = bounded(BACKLOG);
    subscribe(session, keys.key(key::HOLD), queue.clone(), |sample| {
        parse(sample).map(FromHolder::Hold)
    })?;
    subscribe(session, keys.key(key::JOINT_COMMANDS), queue, |sample| {
        joint_commands::decode(sample).map(FromHolder::Command)
    })?;
    let publisher = real_time_publisher(session, &keys.key(key::BULLETIN))?;
    Ok(End {
        arrivals,
        publisher,
    })
}

impl<T> End<T> {
    pub fn send(&self, message: &impl Serialize) {
        if let Ok(json) = serde_json::to_vec(message) {
            let put = self.publisher.put(json);
            put.encoding(zenoh::bytes::Encoding::APPLICATION_JSON)
                .wait()
                .ok();
        }
    }
}
