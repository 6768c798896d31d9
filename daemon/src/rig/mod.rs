//! A checked configuration: its arms with their envelopes, and its cameras.

mod arm;
mod bundle;
mod camera;
mod network;
mod placement;
mod section;

pub use arm::{ArmDriver, HOME, RigArm};
pub use camera::{CameraDriver, RigCamera};
pub use network::{Side, is_tls};
pub use section::is_name;

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use tactus_drivers::motion::Tolerances;
use tactus_drivers::sim::{Scene, Task};

use self::section::{Checked, Section};
use crate::config::{Config, Inject};

const MAX_THREADS: usize = 256;

#[derive(Clone, Debug)]
pub struct Rig {
    pub config: Config,
    pub side: Side,
    pub arms: Vec<RigArm>,
    pub cameras: BTreeMap<String, RigCamera>,
}

/// An arm's joint or a gripper.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Joint {
    pub name: String,
    pub unit: String,
    /// Its arm's; `None` for a gripper.
    pub tolerances: Option<Tolerances>,
}

pub fn arms_of(config: &Config) -> Checked<Vec<RigArm>> {
    let top = Section::top(config);
    top.require(!config.arms.is_empty(), "arms", "needs at least one arm")?;
    let check = |(name, arm): (&String, _)| {
        top.require_name("arms", name)?;
        RigArm::new(
            &top.table("arms").table(name),
            name,
            arm,
            config.safety.speed_scale,
        )
    };
    config.arms.iter().map(check).collect()
}

impl Rig {
    pub fn new(config: Config) -> Checked<Self> {
        let top = Section::top(&config);
        top.require_name("robot", &config.robot)?;
        network::check(&config)?;
        let budget = (1e-3..=1e6).contains(&config.recording.budget_gb);
        top.require(
            budget,
            "recording.budget_gb",
            "must be from 0.001 to 1000000",
        )?;

        for (key, threads) in [
            ("policy.tick_threads", config.policy.tick_threads),
            ("policy.planner_threads", config.policy.planner_threads),
        ] {
            let fits = threads.is_none_or(|threads| (1..=MAX_THREADS).contains(&threads));
            top.require(fits, key, format!("must be from 1 to {MAX_THREADS}"))?;
        }
        let speed_scale = config.safety.speed_scale;
        top.require(
            (0.01..=1.0).contains(&speed_scale),
            "safety.speed_scale",
            "must be from 0.01 to 1",
        )?;

        let arms = arms_of(&config)?;
        placement::check_apart(&top.table("arms"), &config.arms)?;

        let mut cameras = BTreeMap::new();
        for (name, camera) in &config.cameras {
            top.require_name("cameras", name)?;
            cameras.insert(
                name.clone(),
                RigCamera::new(&top.table("cameras").table(name), camera)?,
            );
        }

        let rig = Self {
            config,
            side: Side::Policy,
            arms,
            cameras,
        };
        rig.check_whole().map(|()| rig)
    }

    fn check_whole(&self) -> Checked {
        let top = Section::top(&self.config);
        let mut seen = HashSet::new();
        for name in self.joint_names() {
            let problem =
                format!("`{name}` names two joints; give each arm its own `joints` and `gripper`");
            top.require(seen.insert(name), "arms", problem)?;
        }

        let mut serials = HashSet::new();
        for (name, camera) in &self.config.cameras {
            let serial = camera
                .realsense
                .as_ref()
                .and_then(|settings| settings.serial.as_ref());
            let unique = serial.is_none_or(|serial| serials.insert(serial.trim()));
            top.require(
                unique,
                &format!("cameras.{name}.realsense.serial"),
                "is another camera's too; see `tactus devices`",
            )?;
        }

        if let Some(task) = self.task() {
            let problem = format!("`{task}` needs {} arms", task.arms());
            top.require(self.arms.len() >= task.arms(), "sim.task", problem)?;
            (self.config.policy.instruction.iter())
                .try_for_each(|text| task.check_instruction(text))
                .map_err(|problem| top.error("policy.instruction", problem))?;
        }

        let inject = self.config.sim.inject;
        let ordered = inject
            .planner_delay_ms
            .is_none_or(|[least, most]| least <= most);
        top.require(
            ordered,
            "sim.inject.planner_delay_ms",
            "give the shorter time first",
        )?;
        let harmless = inject == Inject::default() || self.arms.iter().all(RigArm::is_stand_in);
        top.require(
            harmless,
            "sim.inject",
            "is only for rigs whose arms are all simulated, or at a loopback address",
        )
    }

    pub fn has_real_arm(&self) -> bool {
        self.arms
            .iter()
            .any(|arm| !matches!(arm.driver, ArmDriver::Sim))
    }

    /// Whether it is unsafe to run this rig without real-time priority and locked memory.
    pub fn needs_real_time(&self) -> bool {
        let safety = self.config.safety;
        self.has_real_arm()
            && self.remote_arms().is_none()
            && !safety.dry_run
            && !safety.accept_no_real_time
    }

    /// The simulated task, if a camera films it.
    pub fn task(&self) -> Option<Task> {
        let filmed = self
            .cameras
            .values()
            .any(|camera| matches!(camera.driver, CameraDriver::Sim(_)));
        filmed.then_some(self.config.sim.task)
    }

    /// The simulated task at the start of an episode, with the rig's first arms in it.
    pub fn scene(&self, seed: u64, instruction: Option<&str>) -> Scene {
        let task = self.config.sim.task;
        let bodies: Vec<_> = self.arms[..task.arms()].iter().map(RigArm::body).collect();
        let instruction = instruction.unwrap_or(task.instruction(seed));
        Scene::new(task, seed, instruction, &bodies)
    }

    /// Every arm's joints and then its gripper. Joint states are in this order.
    pub fn joints(&self) -> Vec<Joint> {
        let joint = |unit: &'static str, tolerances| {
            move |name: &String| Joint {
                name: name.clone(),
                unit: unit.into(),
                tolerances,
            }
        };
        (self.arms.iter())
            .flat_map(|arm| {
                let joints = arm
                    .joints
                    .iter()
                    .map(joint("rad", Some(arm.envelope.tolerances)));
                joints.chain(arm.gripper.iter().map(joint("m", None)))
            })
            .collect()
    }

    pub fn joint_names(&self) -> Vec<String> {
        self.joints().into_iter().map(|joint| joint.name).collect()
    }
}
