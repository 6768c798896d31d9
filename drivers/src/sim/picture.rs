//! What the scene looks like from its cameras.

use nalgebra::{Isometry3, Vector3};
use serde::{Deserialize, Serialize};

use super::Scene;
use super::canvas::{Canvas, Colour, Point};
use super::station::{Model, PROP_SIZE, Place, Station};
use crate::arm::panda::HAND_LENGTH;

const WALL: Colour = [58, 64, 78];
const TABLE: Colour = [196, 178, 148];
pub(super) const BLUE: Colour = [60, 110, 200];
pub(super) const GREEN: Colour = [70, 150, 90];
pub(super) const RED: Colour = [235, 45, 35];
pub(super) const YELLOW: Colour = [255, 240, 40];
pub(super) const SHELL: Colour = [245, 245, 245];
pub(super) const DARK: Colour = [50, 50, 55];

/// Two stations stand side by side, this far apart, with the first on the arms' left.
pub const STATION_GAP: f64 = 0.7;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum View {
    Side,
    Wrist,
    /// In a task for one arm, this is its wrist too.
    SecondWrist,
}

/// Draws in one station's frame.
pub(super) struct Painter<'a> {
    canvas: &'a mut Canvas,
    origin: Vector3<f32>,
}

impl Painter<'_> {
    fn point(&self, at: [f64; 3]) -> Point {
        Point::from(at.map(|x| x as f32)) + self.origin
    }

    pub fn cuboid(&mut self, centre: [f64; 3], size: [f64; 3], colour: Colour) {
        let pose = self.point(centre).into();
        self.canvas.cuboid(pose, size.map(|x| x as f32), colour);
    }

    /// Upright, between two heights.
    pub fn cylinder(&mut self, [x, y]: Place, heights: [f64; 2], radius: f64, colour: Colour) {
        let [from, to] = heights.map(|z| self.point([x, y, z]));
        self.canvas.rod(from, to, radius as f32, colour);
    }

    pub fn lamp(&mut self, lit: bool) {
        let place = [0.40, 0.2];
        self.cylinder(place, [0.0, 0.02], 0.045, DARK);
        self.cylinder(place, [0.02, 0.08], 0.036, if lit { YELLOW } else { DARK });
    }
}

/// Packed RGB rows of `size` (width, height).
pub fn render(scene: &Scene, view: View, size: [u32; 2]) -> Vec<u8> {
    let last = scene.stations.len() - 1;
    let origin = |arm: usize| Vector3::y() * STATION_GAP * (last as f64 / 2.0 - arm as f64);
    let base = |arm: usize| Isometry3::from(origin(arm)) * scene.stations[arm].body.model.mount();
    let frames = |arm: usize| -> Vec<Isometry3<f32>> {
        let station = &scene.stations[arm];
        (station.body.kinematics.frames(&station.joints))
            .map(|frame| (base(arm) * frame).cast())
            .collect()
    };

    // `face_towards` puts y along its last argument, and an image's y points down.
    let look = |eye: [f32; 3], at: [f32; 3], down: Vector3<f32>| {
        Isometry3::face_towards(&eye.into(), &at.into(), &down)
    };
    let wrist = |arm| {
        let mount = look([0.075, 0.0, -0.1], [0.035, 0.0, 0.03], -Vector3::x());
        (frames(arm).pop().unwrap_or_default() * mount, 72.0)
    };
    let side = |eye| (look(eye, [0.4, 0.0, 0.17], -Vector3::z()), 46.0);
    let (camera, field_of_view) = match view {
        View::Side if last == 0 => side([1.2, 0.3, 0.62]),
        View::Side => side([1.55, 0.0, 0.9]),
        View::Wrist => wrist(0),
        View::SecondWrist => wrist(last),
    };

    let mut canvas = Canvas::new(size, camera, field_of_view, WALL);
    for (arm, station) in scene.stations.iter().enumerate() {
        let frames = frames(arm);
        draw_arm(&mut canvas, station, base(arm).cast(), &frames);
        draw_hand(&mut canvas, station, frames[frames.len() - 1]);
        let mut painter = Painter {
            canvas: &mut canvas,
            origin: origin(arm).cast(),
        };
        scene.game.rules().draw(arm, station, &mut painter);
    }

    let table = [1.1, 1.2 + STATION_GAP as f32 * last as f32, 0.04];
    canvas.cuboid(Isometry3::translation(0.3, 0.0, -0.02), table, TABLE);
    canvas.into_rgb()
}

fn draw_arm(
    canvas: &mut Canvas,
    station: &Station,
    base: Isometry3<f32>,
    frames: &[Isometry3<f32>],
) {
    let along = |frame: &Isometry3<f32>, z: f32| frame * Point::new(0.0, 0.0, z);
    let (joints, hand) = (&frames[..frames.len() - 1], &frames[frames.len() - 1]);
    let (girth, bending) = match station.body.model {
        Model::Franka => (1.0, [1, 3, 5]),
        Model::Rm65 => (0.7, [1, 2, 4]),
    };

    let mut from = along(&base, 0.0);
    canvas.rod(from, along(&base, 0.12), 0.085 * girth, DARK);
    let flange = along(hand, -HAND_LENGTH as f32);
    for (index, to) in (joints.iter().map(|joint| along(joint, 0.0)).chain([flange])).enumerate() {
        if (to - from).norm() > 1e-3 {
            canvas.rod(from, to, (0.06 - 0.003 * index as f32) * girth, SHELL);
        }
        from = to;
    }

    // The shoulder, elbow and wrist.
    for (index, joint) in (joints.iter().enumerate()).filter(|(index, _)| bending.contains(index)) {
        let radius = (0.07 - 0.004 * index as f32) * girth;
        canvas.rod(along(joint, -radius), along(joint, radius), radius, SHELL);
        let cap = radius + 0.004;
        canvas.rod(along(joint, -cap), along(joint, cap), 0.7 * radius, DARK);
    }
}

fn draw_hand(canvas: &mut Canvas, station: &Station, hand: Isometry3<f32>) {
    let at = |y, z| hand * Isometry3::translation(0.0, y, z);
    canvas.cuboid(at(0.0, -0.075), [0.05, 0.19, 0.057], SHELL);

    let held = if station.holds() { PROP_SIZE } else { 0.0 };
    let finger = station.gripper_width.max(held) as f32 / 2.0 + 0.006;
    for side in [-finger, finger] {
        canvas.cuboid(at(side, -0.019), [0.02, 0.012, 0.056], DARK);
    }
}
