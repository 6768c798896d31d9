//! A camera of kind `zenoh`: ROS 2 images from a key.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use crossbeam::channel::{Receiver, bounded};
use tactus_drivers::arm::DeviceError;
use tactus_drivers::camera::{Camera, Frame};
use tactus_drivers::clock::{self, Stamp};
use zenoh::pubsub::Subscriber;
use zenoh::sample::Sample;
use zenoh::{Session, Wait};

use super::zenoh_error;
use crate::config::ZenohCameraConfig;
use crate::messages::ros::{Image, Message, Time};

const PATIENCE: Duration = Duration::from_secs(1);

pub struct ZenohCamera {
    settings: ZenohCameraConfig,
    size: [u32; 2],
    arrivals: Receiver<(Stamp, Sample)>,
    /// The sender's stamp on the last frame. Its clock is not ours, so it only tells frames apart.
    last_stamp: Option<Time>,
    _subscriber: Subscriber<()>,
}

impl ZenohCamera {
    pub fn open(session: &Session, settings: &ZenohCameraConfig, size: [u32; 2]) -> Result<Self> {
        let (sender, arrivals) = bounded(4);
        let subscriber = (session.declare_subscriber(settings.key.clone()))
            .callback(move |sample| drop(sender.try_send((clock::now(), sample))))
            .wait()
            .map_err(zenoh_error)?;

        Ok(Self {
            settings: settings.clone(),
            size,
            arrivals,
            last_stamp: None,
            _subscriber: subscriber,
        })
    }

    /// The pixels of an image that must have `size`, with no padding between its rows.
    pub fn packed_rgb(image: &Image, size: [u32; 2]) -> Result<Vec<u8>> {
        let found = [image.width, image.height];
        ensure!(
            found == size,
            "its images are {found:?}, not {size:?}; correct the sender or `size`"
        );
        let (depth, order) = match image.encoding.as_str() {
            "rgb8" => (3, [0, 1, 2]),
            "bgr8" => (3, [2, 1, 0]),
            "rgba8" => (4, [0, 1, 2]),
            "bgra8" => (4, [2, 1, 0]),
            other => bail!("its images are `{other}`; send rgb8, bgr8, rgba8 or bgra8"),
        };

        let (width, step) = (image.width as usize, image.step as usize);
        let whole = step >= width * depth && image.data.len() == step * image.height as usize;
        ensure!(
            whole,
            "an image's data does not match its `step` and `height`"
        );

        let mut rgb = vec![0; width * image.height as usize * 3];
        for (row, into) in image.data.chunks(step).zip(rgb.chunks_mut(width * 3)) {
            for (pixel, into) in row.chunks_exact(depth).zip(into.as_chunks_mut().0) {
                *into = order.map(|channel| pixel[channel]);
            }
        }
        Ok(rgb)
    }

    fn receive(&mut self) -> Result<Frame> {
        let deadline = std::time::Instant::now() + PATIENCE;
        while let Ok((arrived, sample)) = self.arrivals.recv_deadline(deadline) {
            let image = Image::from_cdr(&sample.payload().to_bytes())?;
            if self.last_stamp.replace(image.header.stamp) != Some(image.header.stamp) {
                return Ok(Frame {
                    captured: arrived.plus(-self.settings.latency_ms / 1e3),
                    size: self.size,
                    rgb: Self::packed_rgb(&image, self.size)?,
                    depth: None,
                });
            }
        }
        bail!(
            "no image with a new `header.stamp` comes; connect its sender to `tactus run`, over TLS with `drive`"
        )
    }
}

impl Camera for ZenohCamera {
    fn next_frame(&mut self) -> Result<Frame, DeviceError> {
        self.receive()
            .map_err(|error| DeviceError::new(format!("{}: {error}", self.settings.key)))
    }
}
