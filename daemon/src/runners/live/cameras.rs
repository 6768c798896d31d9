//! The camera threads. Each passes its frames to the tick thread and to the previews.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use anyhow::Result;
use crossbeam::channel::{Receiver, bounded};
use tactus_drivers::camera::{Camera, Frame};
use tactus_drivers::sim::{SceneHistory, SimCamera};
use tactus_models::Manifest;

use super::threads::{Priority, Threads};
use crate::config::{Config, DeviceKind};
use crate::tap::{Tap, tap};

/// Frames per camera that may wait for the tick thread: more than its longest backlog.
const BACKLOG_FRAMES: usize = 160;
const RETRY_AFTER: Duration = Duration::from_millis(100);

pub struct Feeds {
    /// Frames of the bundle's cameras, each with its place in the manifest.
    pub frames: Receiver<(usize, Arc<Frame>)>,
    /// The frames of every camera, by name.
    pub previews: Vec<(String, Tap<Arc<Frame>>)>,
    /// Milliseconds for which the main camera is to hang, for `sim.inject`.
    pub stall: Arc<AtomicU16>,
}

pub fn spawn(
    threads: &mut Threads,
    config: &Config,
    manifest: &Manifest,
    scene: &Arc<SceneHistory>,
) -> Result<Feeds> {
    let (sender, frames) = bounded(BACKLOG_FRAMES * manifest.cameras.len());
    let mut feeds = Feeds {
        frames,
        previews: Vec::new(),
        stall: Arc::default(),
    };

    for (name, settings) in &config.cameras {
        let mut camera: Box<dyn Camera> = match settings.kind {
            DeviceKind::Sim => Box::new(SimCamera::new(
                scene.clone(),
                settings.view,
                settings.size,
                settings.fps,
            )),
        };
        let place = manifest.cameras.iter().position(|spec| spec.name == *name);
        let (sender, stall) = (sender.clone(), feeds.stall.clone());
        let (mut preview, previewed) = tap(BACKLOG_FRAMES);
        feeds.previews.push((name.clone(), previewed));

        threads.repeat("camera", Priority::Device, move || {
            if place == Some(0) {
                std::thread::sleep(Duration::from_millis(
                    stall.swap(0, Ordering::Relaxed).into(),
                ));
            }

            // The tick thread notices missing frames; here it is enough to try again.
            let Ok(frame) = camera.next_frame().map(Arc::new) else {
                return std::thread::sleep(RETRY_AFTER);
            };
            preview.try_push(frame.clone());
            if let Some(place) = place {
                sender.try_send((place, frame)).ok();
            }
        })?;
    }
    Ok(feeds)
}
