//! What the scene looks like from its two cameras.

use nalgebra::{Isometry3, Vector3};
use serde::{Deserialize, Serialize};

use super::Scene;
use super::canvas::{Canvas, Colour, Point};
use super::recall::{PAD_RADIUS, TRAY_HALF_WIDTH};
use super::scene::BLOCK_SIZE;
use crate::arm::panda::HAND_LENGTH;

const WALL: Colour = [58, 64, 78];
const TABLE: Colour = [196, 178, 148];
const PAD: Colour = [60, 110, 200];
const TRAY: Colour = [70, 150, 90];
const BLOCK: Colour = [235, 45, 35];
const LAMP_LIT: Colour = [255, 240, 40];
const SHELL: Colour = [245, 245, 245];
const DARK: Colour = [50, 50, 55];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum View {
    Side,
    Wrist,
}

/// Packed RGB rows of `size` (width, height).
pub fn render(scene: &Scene, view: View, size: [u32; 2]) -> Vec<u8> {
    let frames: Vec<Isometry3<f32>> = (scene.kinematics.frames(&scene.joints))
        .map(|frame| frame.cast())
        .collect();
    let hand = frames[frames.len() - 1];

    // `face_towards` puts y along its last argument, and an image's y points down.
    let look = |eye: [f32; 3], at: [f32; 3], down: Vector3<f32>| {
        Isometry3::face_towards(&eye.into(), &at.into(), &down)
    };
    let (camera, field_of_view) = match view {
        View::Side => (
            look([1.2, 0.3, 0.62], [0.4, 0.0, 0.17], -Vector3::z()),
            46.0,
        ),
        View::Wrist => (
            hand * look([0.075, 0.0, -0.1], [0.035, 0.0, 0.03], -Vector3::x()),
            72.0,
        ),
    };

    let mut canvas = Canvas::new(size, camera, field_of_view, WALL);
    draw_arm(&mut canvas, &frames);
    draw_hand(&mut canvas, hand, scene);
    draw_table(&mut canvas, scene);
    canvas.into_rgb()
}

fn draw_table(canvas: &mut Canvas, scene: &Scene) {
    let at = |[x, y]: [f64; 2], z: f32| Point::new(x as f32, y as f32, z);
    let layout = scene.layout();

    let block = scene.block.centre.cast::<f32>();
    canvas.cuboid(block.into(), [BLOCK_SIZE as f32; 3], BLOCK);

    for pad in layout.pads {
        canvas.rod(at(pad, 0.0), at(pad, 0.003), PAD_RADIUS as f32, PAD);
    }
    let tray = 2.0 * TRAY_HALF_WIDTH as f32;
    canvas.cuboid(at(layout.tray, 0.0).into(), [tray, tray, 0.01], TRAY);

    let lamp = [0.40, 0.2];
    let bulb = if scene.recall.lamp_lit() {
        LAMP_LIT
    } else {
        DARK
    };
    canvas.rod(at(lamp, 0.0), at(lamp, 0.02), 0.045, DARK);
    canvas.rod(at(lamp, 0.02), at(lamp, 0.08), 0.036, bulb);

    canvas.cuboid(at([0.3, 0.0], -0.02).into(), [1.1, 1.2, 0.04], TABLE);
}

fn draw_arm(canvas: &mut Canvas, frames: &[Isometry3<f32>]) {
    let along = |frame: &Isometry3<f32>, z: f32| frame * Point::new(0.0, 0.0, z);
    let (joints, hand) = (&frames[..frames.len() - 1], &frames[frames.len() - 1]);

    canvas.rod(Point::origin(), Point::new(0.0, 0.0, 0.12), 0.085, DARK);
    let flange = along(hand, -HAND_LENGTH as f32);
    let mut from = Point::origin();
    for (index, to) in (joints.iter().map(|joint| along(joint, 0.0)).chain([flange])).enumerate() {
        if (to - from).norm() > 1e-3 {
            canvas.rod(from, to, 0.06 - 0.003 * index as f32, SHELL);
        }
        from = to;
    }

    // The shoulder, elbow and wrist, which bend.
    for (index, joint) in joints.iter().enumerate().skip(1).step_by(2) {
        let radius = 0.07 - 0.004 * index as f32;
        canvas.rod(along(joint, -radius), along(joint, radius), radius, SHELL);
        let cap = radius + 0.004;
        canvas.rod(along(joint, -cap), along(joint, cap), 0.7 * radius, DARK);
    }
}

fn draw_hand(canvas: &mut Canvas, hand: Isometry3<f32>, scene: &Scene) {
    let at = |y, z| hand * Isometry3::translation(0.0, y, z);
    canvas.cuboid(at(0.0, -0.075), [0.05, 0.19, 0.057], SHELL);

    let held = scene.block.grip.map_or(0.0, |_| BLOCK_SIZE);
    let finger = scene.gripper_width.max(held) as f32 / 2.0 + 0.006;
    for side in [-finger, finger] {
        canvas.cuboid(at(side, -0.019), [0.02, 0.012, 0.056], DARK);
    }
}
