//! Opens a camera on its own thread, which hands on each frame or the reason that there is none.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam::channel::{Receiver, bounded};
use tactus_drivers::arm::DeviceError;
use tactus_drivers::camera::{Camera, Frame, realsense};
use tactus_drivers::sim::{SceneHistory, SimCamera};

use super::threads::{Priority, Threads};
use crate::bus::ZenohCamera;
use crate::rig::{CameraDriver, Rig, RigCamera};
use crate::tap::{Tap, tap};

/// Frames per camera that may wait for the tick thread: more than its longest backlog.
const BACKLOG_FRAMES: usize = 160;
const RETRY_AFTER: Duration = Duration::from_millis(100);

pub type Sighting = Result<Arc<Frame>, DeviceError>;

/// What cameras that are not plugged into this machine get their pictures from.
#[derive(Clone)]
pub struct Sources {
    pub scene: Arc<SceneHistory>,
    pub zenoh: zenoh::Session,
}

pub struct Feeds {
    /// Sightings of every camera, each with its place among the rig's.
    pub frames: Receiver<(usize, Sighting)>,
    /// The frames of every camera, by name.
    pub previews: Vec<(String, Tap<Arc<Frame>>)>,
    /// Milliseconds for which each camera is to hang, for `sim.inject`.
    pub stalls: Vec<Arc<AtomicU16>>,
}

fn open(camera: &RigCamera, sources: Sources) -> Result<Box<dyn Camera>> {
    let RigCamera { size, fps, .. } = *camera;
    Ok(match &camera.driver {
        CameraDriver::Sim(view) => Box::new(SimCamera::new(sources.scene, *view, size, fps)),
        CameraDriver::RealSense(settings) => realsense::open(settings, size, fps)?,
        CameraDriver::Zenoh(settings) => {
            Box::new(ZenohCamera::open(&sources.zenoh, settings, size)?)
        }
    })
}

pub fn spawn(
    threads: &mut Threads,
    (name, camera): (&String, &RigCamera),
    sources: &Sources,
    mut deliver: impl FnMut(Sighting) + Send + 'static,
) -> Result<()> {
    let (camera, sources) = (camera.clone(), sources.clone());
    let opened = threads.open_and_repeat("camera", Priority::Device, move || {
        let mut camera = open(&camera, sources)?;
        let cycle = move || {
            let sighting = camera.next_frame().map(Arc::new);
            let failed = sighting.is_err();
            deliver(sighting);
            if failed {
                std::thread::sleep(RETRY_AFTER);
            }
        };
        Ok((cycle, ()))
    });
    opened.with_context(|| format!("cannot open cameras.{name}"))
}

pub fn spawn_all(threads: &mut Threads, rig: &Rig, sources: &Sources) -> Result<Feeds> {
    let (sender, frames) = bounded(BACKLOG_FRAMES * rig.cameras.len());
    let mut feeds = Feeds {
        frames,
        previews: Vec::new(),
        stalls: Vec::new(),
    };

    for (place, (name, camera)) in rig.cameras.iter().enumerate() {
        let (sender, stall) = (sender.clone(), Arc::<AtomicU16>::default());
        let (mut preview, previewed) = tap(BACKLOG_FRAMES);
        feeds.previews.push((name.clone(), previewed));
        feeds.stalls.push(stall.clone());

        spawn(threads, (name, camera), sources, move |sighting| {
            if let Ok(frame) = &sighting {
                preview.try_push(frame.clone());
            }
            sender.try_send((place, sighting)).ok();
            std::thread::sleep(Duration::from_millis(
                stall.swap(0, Ordering::Relaxed).into(),
            ));
        })?;
    }
    Ok(feeds)
}
