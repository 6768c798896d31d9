//! The rigs of the built-in simulator, made from `deploy/sim.toml`.

use std::path::Path;

use tactus_drivers::sim::{Model, STATION_GAP, Task, View};
use tactus_models::Bundle;

use super::{Base, Config};

/// What two arms' workspaces keep free between them, in metres.
const CLEARANCE: f64 = 0.02;

impl Config {
    pub fn simulator(task: Task, model: Model) -> Self {
        let text = include_str!("../../../deploy/sim.toml");
        let mut config = Self::parse(text, "the simulator".into()).expect("sim.toml is valid");
        config.sim.task = task;

        for arm in config.arms.values_mut().filter(|_| model == Model::Rm65) {
            (arm.model, arm.home) = (Some(model), model.home().into());
            let reach = &mut arm.workspace;
            (reach.min[0], reach.max[0]) = (-reach.max[0], -reach.min[0]);
        }
        if task.arms() == 2 {
            config.double_arm();
        }
        config
    }

    /// Two arms side by side in place of one, each with a wrist camera.
    fn double_arm(&mut self) {
        let arm = self.arms.remove("main").expect("sim.toml has it");
        let wrist = self.cameras.remove("wrist").expect("sim.toml has it");

        for (side, sign, view) in [
            ("left", 1.0, View::Wrist),
            ("right", -1.0, View::SecondWrist),
        ] {
            let (mut arm, mut wrist) = (arm.clone(), wrist.clone());
            let joints = (1..=arm.home.len()).map(|joint| format!("{side}_joint{joint}"));
            arm.joints = Some(joints.collect());
            arm.gripper = Some(format!("{side}_gripper"));
            arm.workspace.max[1] = (STATION_GAP - CLEARANCE) / 2.0;
            arm.workspace.min[1] = -arm.workspace.max[1];
            arm.base = Some(Base {
                position: [0.0, sign * STATION_GAP / 2.0, 0.0],
                yaw_rad: 0.0,
            });
            wrist.view = Some(view);
            self.arms.insert(side.into(), arm);
            self.cameras.insert(format!("{side}_wrist"), wrist);
        }
    }

    /// Sets a simulator's rig up for a bundle: its cameras film at the sizes that it expects.
    pub fn with_bundle(mut self, bundle: &Bundle) -> Self {
        let manifest = &bundle.manifest;
        self.policy.bundle = bundle.folder().map(Path::to_owned);
        self.policy.demo = bundle.folder().is_none().then(|| manifest.name.clone());
        for spec in &manifest.cameras {
            if let Some(camera) = self.cameras.get_mut(&spec.name) {
                camera.size = spec.source;
                camera.fps = camera.fps.max(manifest.timing.rate_hz);
            }
        }
        self
    }
}
