//! The watcher's end of the daemon's streams.

use anyhow::Result;
use zenoh::pubsub::Subscriber;
use zenoh::sample::Sample;

use super::{Client, key, zenoh_error};
use crate::messages::Status;
use crate::messages::ros::{CompressedImage, Message};

pub enum Sight {
    Status(Box<Status>),
    Tick(serde_json::Value),
    /// The key's last two parts, such as `camera/side`, and a JPEG or a PNG.
    Picture(String, Vec<u8>),
}

/// The daemon sends, and for pictures encodes, for as long as this is kept.
pub struct Watch {
    _subscribers: Vec<Subscriber<()>>,
}

type Parse = fn(&Sample) -> Option<Sight>;

fn json<T: serde::de::DeserializeOwned>(sample: &Sample) -> Option<T> {
    serde_json::from_slice(&sample.payload().to_bytes()).ok()
}

fn picture(sample: &Sample) -> Option<Sight> {
    let name = sample.key_expr().splitn(3, '/').last()?;
    let image = CompressedImage::from_cdr(&sample.payload().to_bytes()).ok()?;
    Some(Sight::Picture(name.into(), image.data))
}

impl Client {
    async fn watch(
        &self,
        streams: [(&str, Parse); 2],
        see: impl Fn(Sight) + Clone + Send + Sync + 'static,
    ) -> Result<Watch> {
        let mut subscribers = Vec::new();
        for (name, parse) in streams {
            let see = see.clone();
            let subscriber = (self.session.declare_subscriber(self.keys.key(name)))
                .callback(move |sample| parse(&sample).into_iter().for_each(&see));
            subscribers.push(subscriber.await.map_err(zenoh_error)?);
        }
        Ok(Watch {
            _subscribers: subscribers,
        })
    }

    /// In the daemon's own process `see` runs on its publishing threads, so it must never wait.
    pub async fn watch_state(
        &self,
        see: impl Fn(Sight) + Clone + Send + Sync + 'static,
    ) -> Result<Watch> {
        let (status, tick): (Parse, Parse) = (
            |sample| json(sample).map(Sight::Status),
            |sample| json(sample).map(Sight::Tick),
        );
        self.watch([(key::STATUS, status), (key::TICKS, tick)], see)
            .await
    }

    pub async fn watch_pictures(
        &self,
        see: impl Fn(Sight) + Clone + Send + Sync + 'static,
    ) -> Result<Watch> {
        self.watch([("camera/*", picture), ("input/*", picture)], see)
            .await
    }
}
