//! The task `recall`: its judge, and that it really needs memory.

use nalgebra::{Isometry3, Vector3};
use tactus_drivers::Joints;
use tactus_drivers::arm::panda;
use tactus_drivers::clock::Stamp;
use tactus_drivers::sim::{Scene, Task};

const OPEN: f64 = 0.08;
const CLOSED: f64 = 0.02;

/// Puts the hand straight where it is told to be.
struct Puppet {
    scene: Scene,
    now: Stamp,
}

impl Puppet {
    fn new(seed: u64) -> Self {
        Self {
            scene: Scene::new(Task::Recall, seed),
            now: Stamp(0),
        }
    }

    fn go(&mut self, [x, y]: [f64; 2], z: f64, width: f64) {
        let kinematics = panda::model().kinematics;
        let home: Joints = [0.0, -0.3, 0.0, -2.2, 0.0, 1.9, 0.785]
            .into_iter()
            .collect();
        let pose = Isometry3::from_parts(
            Vector3::new(x, y, z).into(),
            kinematics.tool(&home).rotation,
        );

        self.now = self.now.plus(0.1);
        self.scene
            .follow(self.now, &kinematics.solve(&pose, &home).unwrap(), width);
    }

    fn carry(&mut self, from: [f64; 2], to: [f64; 2]) {
        for (place, z, width) in [
            (from, 0.02, OPEN),
            (from, 0.02, CLOSED),
            (to, 0.02, CLOSED),
            (to, 0.02, OPEN),
            (to, 0.2, OPEN),
        ] {
            self.go(place, z, width);
        }
    }

    fn wait(&mut self, height: f64) {
        (0..30).for_each(|_| self.go([0.4, 0.0], height, OPEN));
    }
}

#[test]
fn only_the_first_pad_is_a_success() {
    for pad in 0..4 {
        let mut puppet = Puppet::new(3);
        let layout = puppet.scene.layout().clone();
        puppet.carry(layout.block, layout.tray);
        puppet.wait(0.2);
        assert_eq!(puppet.scene.verdict().stage, "lamp_lit");

        puppet.carry(layout.tray, layout.pads[pad]);
        let expected = if pad == layout.first_pad {
            Ok(())
        } else {
            Err("put the block on the wrong pad")
        };
        assert_eq!(puppet.scene.verdict().result, Some(expected));
    }
}

#[test]
fn lamp_waits_for_the_arm_to_withdraw_and_an_early_pick_fails() {
    let mut puppet = Puppet::new(3);
    let layout = puppet.scene.layout().clone();
    puppet.carry(layout.block, layout.tray);
    puppet.wait(0.08);
    assert_eq!(puppet.scene.verdict().stage, "in_tray");

    puppet.carry(layout.tray, layout.block);
    assert_eq!(
        puppet.scene.verdict().result,
        Some(Err("took the block before the lamp lit"))
    );
}

#[test]
fn fingers_that_close_beside_the_block_or_before_it_grasp_nothing() {
    let mut puppet = Puppet::new(3);
    let [x, y] = puppet.scene.layout().block;
    puppet.go([x, y + 0.03], 0.02, OPEN);
    puppet.go([x, y + 0.03], 0.02, CLOSED);
    puppet.go([x, y], 0.02, CLOSED);

    assert_eq!(puppet.scene.verdict().stage, "start");
}

#[test]
fn first_pad_is_even_and_the_layout_does_not_give_it_away() {
    let layouts: Vec<_> = (0..4000)
        .map(|seed| Scene::new(Task::Recall, seed).layout().clone())
        .collect();
    let mean_places = |first_pad| {
        let some: Vec<_> = layouts
            .iter()
            .filter(|layout| layout.first_pad == first_pad)
            .collect();
        assert!((900..1100).contains(&some.len()));

        let place = |index: usize| {
            let values = some
                .iter()
                .map(|l| [l.pads.as_flattened(), &l.tray].concat()[index]);
            values.sum::<f64>() / some.len() as f64
        };
        (0..10).map(place).collect::<Vec<_>>()
    };

    for pad in 1..4 {
        assert!(
            mean_places(0)
                .iter()
                .zip(mean_places(pad))
                .all(|(a, b)| (a - b).abs() < 0.0015)
        );
    }
}
