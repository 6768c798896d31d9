//! A camera that films the scene in real time.

use std::sync::{Arc, Mutex, PoisonError};

use super::{Scene, View, render};
use crate::arm::DeviceError;
use crate::camera::{Camera, Frame};
use crate::clock::{self, Stamp};

pub struct SimCamera {
    scene: Arc<Mutex<Scene>>,
    view: View,
    size: [u32; 2],
    period: f64,
    last: Stamp,
}

impl SimCamera {
    pub fn new(scene: Arc<Mutex<Scene>>, view: View, size: [u32; 2], fps: f64) -> Self {
        Self {
            scene,
            view,
            size,
            period: 1.0 / fps,
            last: clock::now(),
        }
    }
}

impl Camera for SimCamera {
    fn next_frame(&mut self) -> Result<Frame, DeviceError> {
        // Like a real sensor it keeps its own beat, and frames that nobody fetched are gone.
        let periods = (clock::now().since(self.last) / self.period)
            .floor()
            .max(1.0);
        self.last = self.last.plus(periods * self.period);
        clock::sleep_until(self.last);

        let scene = self
            .scene
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        Ok(Frame {
            captured: self.last,
            size: self.size,
            rgb: render(&scene, self.view, self.size),
        })
    }
}
