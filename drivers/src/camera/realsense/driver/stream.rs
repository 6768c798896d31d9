//! One connection to a camera or a bag, from its start to its first failure.

use std::ffi::CString;
use std::sync::{Mutex, MutexGuard};
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use realsense_rust::config::Config;
use realsense_rust::context::Context;
use realsense_rust::frame::{ColorFrame, CompositeFrame, DepthFrame, FrameEx};
use realsense_rust::kind::{Rs2Format, Rs2StreamKind};
use realsense_rust::pipeline::{ActivePipeline, InactivePipeline};

use super::source::{FileVersion, Source};
use super::survey::{self, Choice};
use super::{Failure, controls, new_context, pixels};
use crate::camera::realsense::Mode;
use crate::camera::{Depth, Frame};
use crate::clock;

/// A stream with no new frame for this long is dead.
pub const SILENCE: Duration = Duration::from_secs(1);
pub const FIRST_FRAME_WITHIN: Duration = Duration::from_secs(5);
/// A camera's first frames may be left over from before, or be taken before the controls apply.
const SETTLE: Duration = Duration::from_millis(300);
/// Also the most that polling adds to a stamp, on a machine that is not overloaded.
const POLL_EVERY: Duration = Duration::from_millis(1);
const TURN_WITHIN: Duration = Duration::from_secs(3);

pub struct Stream<'a> {
    source: &'a Source,
    /// This is only ever dropped. Its `stop` leaks the device, whose threads then run on.
    pipeline: ActivePipeline,
    /// Set if the rig asks for depth.
    depth_step_mm: Option<f32>,
    /// Set for a bag that is to be played once.
    once: Option<FileVersion>,
    /// How much of the start to throw away.
    settle: Duration,
    first_arrival: Option<Instant>,
    colour_due: Instant,
    depth_due: Instant,
}

impl<'a> Stream<'a> {
    /// Leaves a fresh context in `context`, so that nothing of a lost device is used again.
    pub fn start(source: &'a Source, context: &mut Option<Context>) -> Result<Self, Failure> {
        let settings = &source.settings;
        let bag = settings.bag.as_deref();
        let version = bag.map(|bag| source.unplayed(bag)).transpose()?;
        let _turn = bag.is_none().then(take_turn);
        let pipeline = start_pipeline(source, context.insert(new_context()?))?;

        let device = pipeline.profile().device();
        let mut settle = Duration::ZERO;
        if bag.is_none() {
            controls::apply(device, settings)?;
            settle = SETTLE;
        }
        let depth_step_mm = settings.depth.then(|| controls::depth_step_mm(device));
        let depth_step_mm = depth_step_mm.transpose()?;

        source.history().colour.restart();
        source.history().depth.restart();
        let due = Instant::now() + FIRST_FRAME_WITHIN;
        Ok(Self {
            source,
            pipeline,
            depth_step_mm,
            once: version.filter(|_| !settings.repeat),
            settle,
            first_arrival: None,
            colour_due: due,
            depth_due: due,
        })
    }

    /// Returns a new frame, or `None` after a moment.
    ///
    /// It polls because librealsense's `wait`, on finding the camera unplugged, blocks for up to
    /// 15 s and restarts it without our controls.
    pub fn poll(&mut self) -> Result<Option<Frame>, Failure> {
        // Taken first, so that a pause of our own is never blamed on the camera.
        let asked = Instant::now();
        let frame = match self.pipeline.poll().map_err(Failure::library)? {
            Poll::Ready(set) => self.unpack(&set),
            Poll::Pending => {
                thread::sleep(POLL_EVERY);
                None
            }
        };

        if asked > self.colour_due {
            return Err(self.source.silence("colour"));
        }
        // Only while colour flows, or a camera that stops altogether could be put down to depth.
        if frame.is_some() && self.depth_step_mm.is_some() && asked > self.depth_due {
            return Err(self.source.silence("depth"));
        }
        Ok(frame)
    }

    fn unpack(&mut self, set: &CompositeFrame) -> Option<Frame> {
        let arrived = clock::now();
        if self
            .first_arrival
            .get_or_insert_with(Instant::now)
            .elapsed()
            < self.settle
        {
            return None;
        }

        let colour = set.frames_of_type::<ColorFrame>().pop()?;
        if !self.source.history().colour.admit(colour.frame_number()) {
            return None;
        }
        self.source.history().played = self.once;

        let size = self.source.mode.size;
        let rgb = pixels::rgb(&colour, size)?;
        self.colour_due = Instant::now() + SILENCE;

        Some(Frame {
            captured: arrived.plus(-self.source.settings.latency_ms / 1000.0),
            size,
            rgb,
            depth: self.new_depth(set),
        })
    }

    fn new_depth(&mut self, set: &CompositeFrame) -> Option<Depth> {
        let step_mm = self.depth_step_mm?;
        let frame = set.frames_of_type::<DepthFrame>().pop()?;
        if !self.source.history().depth.admit(frame.frame_number()) {
            return None;
        }

        let depth = pixels::depth(&frame, step_mm)?;
        self.depth_due = Instant::now() + SILENCE;
        Some(depth)
    }
}

/// Lets cameras start one at a time, since looking for one opens them all. A camera that hangs in
/// its turn delays the others, but does not stop them.
fn take_turn() -> Option<MutexGuard<'static, ()>> {
    static TURN: Mutex<()> = Mutex::new(());

    let deadline = Instant::now() + TURN_WITHIN;
    while Instant::now() < deadline {
        if let Ok(turn) = TURN.try_lock() {
            return Some(turn);
        }
        thread::sleep(10 * POLL_EVERY);
    }
    None
}

fn start_pipeline(source: &Source, context: &mut Context) -> Result<ActivePipeline, Failure> {
    let settings = &source.settings;
    let mut config = Config::new();

    let choice = if let Some(bag) = &settings.bag {
        let choice = survey::choose(&survey::load_bag(context, bag)?, source)?;
        config
            .enable_device_from_file(bag, settings.repeat)
            .map_err(Failure::library)?;
        choice
    } else {
        let serial = settings.serial.as_deref().unwrap_or_default();
        let choice = survey::choose(&survey::find_camera(context, serial)?, source)?;
        config
            .enable_device_from_serial(&CString::new(serial).map_err(Failure::library)?)
            .map_err(Failure::library)?;
        choice
    };
    enable_streams(&mut config, source.mode, &choice)?;

    let pipeline = InactivePipeline::try_from(&*context).map_err(Failure::library)?;
    pipeline.start(Some(config)).map_err(Failure::library)
}

fn enable_streams(config: &mut Config, colour: Mode, choice: &Choice) -> Result<(), Failure> {
    let colour = (Rs2StreamKind::Color, colour, choice.colour_format);
    let depth = choice
        .depth
        .map(|mode| (Rs2StreamKind::Depth, mode, Rs2Format::Z16));

    for (kind, mode, format) in std::iter::once(colour).chain(depth) {
        let [width, height] = mode.size.map(|side| side as usize);
        config
            .enable_stream(kind, None, width, height, format, mode.fps as usize)
            .map_err(Failure::library)?;
    }
    Ok(())
}
