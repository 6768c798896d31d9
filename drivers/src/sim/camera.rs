//! A camera that films the scene in real time, and the short history that it films from.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::{Scene, View, render};
use crate::arm::DeviceError;
use crate::camera::{Camera, Frame};
use crate::clock::{self, Stamp};

/// Like a real camera's driver, this keeps frames for a while when nobody fetches them.
const BUFFER_S: f64 = 0.5;

/// A frame may show a scene this much older than its capture time.
const EXPOSURE_S: f64 = 0.01;

/// The scene at each recent instant.
#[derive(Default)]
pub struct SceneHistory(Mutex<VecDeque<(Stamp, Scene)>>);

impl SceneHistory {
    pub fn push(&self, at: Stamp, scene: &Scene) {
        let mut scenes = self.lock();
        while scenes
            .front()
            .is_some_and(|(oldest, _)| at.since(*oldest) > 2.0 * BUFFER_S)
        {
            scenes.pop_front();
        }
        scenes.push_back((at, scene.clone()));
    }

    fn at(&self, instant: Stamp) -> Option<Scene> {
        let scenes = self.lock();
        let (at, scene) = scenes.iter().rfind(|(at, _)| *at <= instant)?;
        // Across a gap in the arm's reports, the scene stands still.
        let known = instant.since(*at) <= EXPOSURE_S || scenes.back()?.0 > instant;
        known.then(|| scene.clone())
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<(Stamp, Scene)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct SimCamera {
    history: Arc<SceneHistory>,
    view: View,
    size: [u32; 2],
    period: f64,
    last: Stamp,
}

impl SimCamera {
    pub fn new(history: Arc<SceneHistory>, view: View, size: [u32; 2], fps: f64) -> Self {
        Self {
            history,
            view,
            size,
            period: 1.0 / fps,
            last: clock::now().plus(EXPOSURE_S),
        }
    }
}

impl Camera for SimCamera {
    fn next_frame(&mut self) -> Result<Frame, DeviceError> {
        // Once the buffer has overflowed, filming goes on from the present.
        let behind = clock::now().since(self.last) / self.period;
        let overflowed = (behind - 1.0) * self.period > BUFFER_S;
        self.last = self
            .last
            .plus(self.period * if overflowed { behind.floor() } else { 1.0 });
        clock::sleep_until(self.last);

        loop {
            if let Some(scene) = self.history.at(self.last) {
                return Ok(Frame {
                    captured: self.last,
                    size: self.size,
                    rgb: render(&scene, self.view, self.size),
                    depth: None,
                });
            }
            if clock::now().since(self.last) > BUFFER_S {
                return Err(DeviceError::new("the simulated scene has stopped"));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
