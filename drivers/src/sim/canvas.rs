//! A small depth-buffered renderer of flat-shaded convex shapes.

use std::f32::consts::TAU;

use arrayvec::ArrayVec;
use nalgebra::{Isometry3, Point3, Vector3};

pub(super) type Colour = [u8; 3];
pub(super) type Point = Point3<f32>;

const NEAR_M: f32 = 0.01;
/// Facets round a rod or a disc.
const SIDES: usize = 14;
/// Clipping adds at most one corner to a convex face.
type Corners<T> = ArrayVec<T, { SIDES + 1 }>;

pub(super) struct Canvas {
    width: usize,
    height: usize,
    focal: f32,
    /// World to camera: x right, y down, z forward.
    view: Isometry3<f32>,
    eye: Point,
    pixels: Vec<Colour>,
    /// The inverse of depth, which is linear across the image of a flat face.
    nearness: Vec<f32>,
}

impl Canvas {
    /// `field_of_view` is vertical, in degrees.
    pub fn new(size: [u32; 2], camera: Isometry3<f32>, field_of_view: f32, sky: Colour) -> Self {
        let [width, height] = size.map(|side| side as usize);
        Self {
            width,
            height,
            focal: height as f32 / 2.0 / (field_of_view.to_radians() / 2.0).tan(),
            view: camera.inverse(),
            eye: camera.translation.vector.into(),
            pixels: vec![sky; width * height],
            nearness: vec![0.0; width * height],
        }
    }

    pub fn into_rgb(self) -> Vec<u8> {
        self.pixels.into_flattened()
    }

    pub fn cuboid(&mut self, pose: Isometry3<f32>, size: [f32; 3], colour: Colour) {
        let half = |axis: usize| Vector3::ith(axis % 3, size[axis % 3] / 2.0);
        for axis in 0..3 {
            for side in [-1.0, 1.0] {
                let (out, u, v) = (half(axis) * side, half(axis + 1) * side, half(axis + 2));
                let corners = [out - u - v, out + u - v, out + u + v, out - u + v];
                self.face(&corners.map(|corner| pose * Point::from(corner)), colour);
            }
        }
    }

    pub fn rod(&mut self, from: Point, to: Point, radius: f32, colour: Colour) {
        let axis = (to - from).normalize();
        let u = axis.cross(&Vector3::ith(axis.iamin(), 1.0)).normalize() * radius;
        let v = axis.cross(&u);
        let rim: [Vector3<f32>; SIDES] = std::array::from_fn(|side| {
            let (sin, cos) = (side as f32 * TAU / SIDES as f32).sin_cos();
            u * cos + v * sin
        });

        for side in 0..SIDES {
            let (a, b) = (rim[side], rim[(side + 1) % SIDES]);
            self.face(&[from + a, from + b, to + b, to + a], colour);
        }
        self.face(&rim.map(|spoke| to + spoke), colour);
        let mut back = rim.map(|spoke| from + spoke);
        back.reverse();
        self.face(&back, colour);
    }

    /// Draws a convex face whose corners run anticlockwise as seen from outside.
    fn face(&mut self, corners: &[Point], colour: Colour) {
        let normal = (corners[1] - corners[0])
            .cross(&(corners[2] - corners[0]))
            .normalize();
        let distance = normal.dot(&(corners[0] - self.eye));
        if distance >= 0.0 {
            return;
        }

        let light = 0.72 + 0.3 * normal.dot(&Vector3::new(0.45, 0.3, 0.84));
        let colour = colour.map(|channel| (f32::from(channel) * light) as u8);
        let plane = self.view * normal / distance;
        let outline = self.project(corners);
        self.fill(&outline, plane, colour);
    }

    /// The face's outline in pixels, cut off at the near plane.
    fn project(&self, corners: &[Point]) -> Corners<[f32; 2]> {
        let seen: Corners<Point> = corners.iter().map(|corner| self.view * corner).collect();
        let to_pixel = |point: Point| {
            [
                self.width as f32 / 2.0 + self.focal * point.x / point.z,
                self.height as f32 / 2.0 + self.focal * point.y / point.z,
            ]
        };

        let mut outline = Corners::new();
        for (a, b) in seen.iter().zip(seen.iter().cycle().skip(1)) {
            let inside = (a.z >= NEAR_M).then_some(*a);
            let crossing = ((a.z >= NEAR_M) != (b.z >= NEAR_M))
                .then(|| a + (b - a) * (NEAR_M - a.z) / (b.z - a.z));
            let room = outline.remaining_capacity();
            outline.extend(inside.into_iter().chain(crossing).map(to_pixel).take(room));
        }
        outline
    }

    /// `plane` dotted with a pixel's ray gives that pixel's nearness.
    fn fill(&mut self, outline: &[[f32; 2]], plane: Vector3<f32>, colour: Colour) {
        let covered = |ends: &mut dyn Iterator<Item = f32>, limit: usize| {
            let (low, high) = ends.fold((f32::MAX, f32::MIN), |(l, h), x| (l.min(x), h.max(x)));
            (low + 0.5) as usize..((high + 0.5) as usize).min(limit)
        };

        for row in covered(&mut outline.iter().map(|corner| corner[1]), self.height) {
            let y = row as f32 + 0.5;
            let mut crossings = (outline.iter().zip(outline.iter().cycle().skip(1)))
                .filter(|(a, b)| (a[1] <= y) != (b[1] <= y))
                .map(|(a, b)| a[0] + (b[0] - a[0]) * (y - a[1]) / (b[1] - a[1]));

            let slope = plane.x / self.focal;
            let at_left_edge = plane.z
                + plane.y * (y - self.height as f32 / 2.0) / self.focal
                + slope * (0.5 - self.width as f32 / 2.0);

            for column in covered(&mut crossings, self.width) {
                let nearness = at_left_edge + slope * column as f32;
                let pixel = row * self.width + column;
                if nearness > self.nearness[pixel] {
                    self.nearness[pixel] = nearness;
                    self.pixels[pixel] = colour;
                }
            }
        }
    }
}
