//! A checked configuration: each arm with its envelope, and the match between rig and bundle.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::os::unix::fs::FileTypeExt;

use serde::{Deserialize, Serialize};
use tactus_drivers::Joints;
use tactus_drivers::arm::panda;
use tactus_drivers::motion::{Envelope, JointLimits, MotionFault};
use tactus_models::{Channels, Manifest};

use crate::config::{ArmConfig, Config, ConfigError, DeviceKind};
use crate::control::budget::{check_delay, longest_delay};

const MAX_NAME_LENGTH: usize = 64;
const MAX_THREADS: usize = 256;

#[derive(Clone, Debug)]
pub struct Rig {
    pub config: Config,
    pub arms: Vec<RigArm>,
}

#[derive(Clone, Debug)]
pub struct RigArm {
    pub name: String,
    pub joints: Vec<String>,
    pub gripper: Option<String>,
    /// The gripper's widest opening, in metres.
    pub gripper_width: f64,
    pub home: Joints,
    pub envelope: Envelope,
}

/// An arm's joint or a gripper.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Joint {
    pub name: String,
    pub unit: String,
}

/// Checks of one table of the configuration.
struct Section<'a> {
    config: &'a Config,
    prefix: String,
}

impl Section<'_> {
    fn require(
        &self,
        holds: bool,
        key: &str,
        problem: impl Into<String>,
    ) -> Result<(), ConfigError> {
        if holds {
            return Ok(());
        }
        Err(self.config.error(&format!("{}{key}", self.prefix), problem))
    }

    /// Names become parts of Zenoh keys and topics, where other characters have meanings.
    fn require_name(&self, key: &str, name: &str) -> Result<(), ConfigError> {
        self.require(
            is_name(name),
            key,
            format!("`{name}` must be 1 to {MAX_NAME_LENGTH} letters, digits, `_` or `-`"),
        )
    }

    fn require_count(&self, key: &str, given: usize, joints: usize) -> Result<(), ConfigError> {
        let problem = format!("has {given} entries; give one for each of the {joints} joints");
        self.require(given == joints, key, problem)
    }
}

pub fn is_name(name: &str) -> bool {
    (1..=MAX_NAME_LENGTH).contains(&name.chars().count())
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || c == '_' || c == '-')
}

fn is_local(endpoint: &str) -> bool {
    match endpoint.split_once('/') {
        Some(("unixsock-stream", _)) => true,
        Some(("tcp", address)) => (address.replacen("localhost:", "127.0.0.1:", 1).parse())
            .is_ok_and(|address: SocketAddr| address.ip().is_loopback()),
        _ => false,
    }
}

impl Rig {
    pub fn new(config: Config) -> Result<Self, ConfigError> {
        let top = Section {
            config: &config,
            prefix: String::new(),
        };
        top.require_name("robot", &config.robot)?;

        let listen = &config.zenoh.listen;
        top.require(
            !listen.is_empty(),
            "zenoh.listen",
            "needs an endpoint, or nobody can stop the arm",
        )?;
        for endpoint in listen {
            let problem = format!(
                "`{endpoint}` is not local, and whoever reaches it can move the arm; use \
                 tcp/127.0.0.1:PORT or unixsock-stream/PATH, and an SSH tunnel from other hosts"
            );
            top.require(is_local(endpoint), "zenoh.listen", problem)?;

            // Zenoh would delete whatever is in the socket's place.
            let there = endpoint
                .strip_prefix("unixsock-stream/")
                .map(std::fs::symlink_metadata);
            let taken =
                there.is_some_and(|file| file.is_ok_and(|file| !file.file_type().is_socket()));
            top.require(
                !taken,
                "zenoh.listen",
                format!("`{endpoint}` names a file that is not a socket; choose another path"),
            )?;
        }

        for (key, threads) in [
            ("policy.tick_threads", config.policy.tick_threads),
            ("policy.planner_threads", config.policy.planner_threads),
        ] {
            let fits = threads.is_none_or(|threads| (1..=MAX_THREADS).contains(&threads));
            top.require(fits, key, format!("must be from 1 to {MAX_THREADS}"))?;
        }

        for (name, camera) in &config.cameras {
            top.require_name("cameras", name)?;
            let fps = (1.0..=200.0).contains(&camera.fps);
            top.require(fps, &format!("cameras.{name}.fps"), "must be from 1 to 200")?;
            let size = camera.size.iter().all(|side| (1..=8192).contains(side));
            top.require(
                size,
                &format!("cameras.{name}.size"),
                "sides must be from 1 to 8192",
            )?;
        }

        let delays = config.sim.inject.planner_delay_ms;
        let ordered = delays.is_none_or(|[least, most]| least <= most);
        top.require(
            ordered,
            "sim.inject.planner_delay_ms",
            "give the shorter time first",
        )?;

        top.require(!config.arms.is_empty(), "arms", "needs at least one arm")?;
        let mut arms = Vec::new();
        for (name, arm) in &config.arms {
            top.require_name("arms", name)?;
            arms.push(RigArm::new(&config, name, arm)?);
        }

        let rig = Self { config, arms };
        let mut seen = HashSet::new();
        match rig
            .joint_names()
            .into_iter()
            .find(|name| !seen.insert(name.clone()))
        {
            Some(name) => {
                let problem = format!("`{name}` names two joints; give each arm its own `joints`");
                Err(rig.config.error("arms", problem))
            }
            None => Ok(rig),
        }
    }

    /// Every arm's joints and then its gripper. Joint states are in this order.
    pub fn joints(&self) -> Vec<Joint> {
        let joint = |unit: &'static str| {
            move |name: &String| Joint {
                name: name.clone(),
                unit: unit.into(),
            }
        };
        (self.arms.iter())
            .flat_map(|arm| {
                (arm.joints.iter().map(joint("rad"))).chain(arm.gripper.iter().map(joint("m")))
            })
            .collect()
    }

    pub fn joint_names(&self) -> Vec<String> {
        self.joints().into_iter().map(|joint| joint.name).collect()
    }

    /// Refuses a bundle that was trained on other joints, units or cameras. Order does not matter.
    pub fn check_bundle(&self, manifest: &Manifest) -> Result<(), ConfigError> {
        let top = Section {
            config: &self.config,
            prefix: String::new(),
        };
        self.check_channels(&top, "state", &manifest.state)?;
        self.check_channels(&top, "action", &manifest.action)?;

        let problem = "the bundle's timing.execute must be at least 3 below its timing.horizon";
        top.require(longest_delay(&manifest.timing) > 0, "policy", problem)?;
        if let Some(delay) = self.config.policy.delay_ticks {
            check_delay(&manifest.timing, delay)
                .map_err(|problem| self.config.error("policy.delay_ticks", problem))?;
        }

        for name in self.joint_names() {
            let problem =
                format!("the bundle's action.names has no `{name}`; take it out of the rig");
            top.require(manifest.action.names.contains(&name), "arms", problem)?;
        }

        for spec in &manifest.cameras {
            let name = &spec.name;
            let camera = self.config.cameras.get(name).ok_or_else(|| {
                let problem = format!("the bundle reads a camera `{name}`; add [cameras.{name}]");
                self.config.error("cameras", problem)
            })?;

            let problem = format!(
                "set it to {:?}, which the bundle was trained on",
                spec.source
            );
            top.require(
                camera.size == spec.source,
                &format!("cameras.{name}.size"),
                problem,
            )?;
            let rate = manifest.timing.rate_hz;
            let problem = format!("must be at least the bundle's timing.rate_hz, {rate}");
            top.require(camera.fps >= rate, &format!("cameras.{name}.fps"), problem)?;
        }
        Ok(())
    }

    fn check_channels(
        &self,
        top: &Section<'_>,
        table: &str,
        channels: &Channels,
    ) -> Result<(), ConfigError> {
        let joints = self.joints();
        for (name, unit) in channels.names.iter().zip(&channels.units) {
            let joint = joints.iter().find(|joint| joint.name == *name).ok_or_else(|| {
                let problem = format!(
                    "the bundle's {table}.names has `{name}`, and the rig has {}; name the rig's \
                     `joints` and `gripper` as in training",
                    self.joint_names().join(", ")
                );
                self.config.error("arms", problem)
            })?;

            let problem = format!(
                "the bundle's {table}.units has {name} in `{unit}`, and the rig works in `{0}`; \
                 export the bundle in `{0}`",
                joint.unit
            );
            top.require(joint.unit == *unit, "arms", problem)?;
        }
        Ok(())
    }
}

impl RigArm {
    fn new(config: &Config, name: &str, arm: &ArmConfig) -> Result<Self, ConfigError> {
        let section = Section {
            config,
            prefix: format!("arms.{name}."),
        };
        let model = match arm.kind {
            DeviceKind::Sim => panda::model(),
        };

        let count = model.limits.len();
        let numbered = || (1..=count).map(|joint| format!("joint{joint}")).collect();
        let joints: Vec<String> = arm.joints.clone().unwrap_or_else(numbered);
        section.require_count("joints", joints.len(), count)?;
        section.require_count("home", arm.home.len(), count)?;

        let (min, max) = (arm.workspace.min, arm.workspace.max);
        let is_box =
            (0..3).all(|axis| min[axis] < max[axis] && (max[axis] - min[axis]).is_finite());
        section.require(
            is_box,
            "workspace",
            "`min` must be below `max` in x, y and z",
        )?;

        for (key, value, most) in [
            ("limiting_rad", arm.tolerances.limiting_rad, 1.0),
            ("following_rad", arm.tolerances.following_rad, 1.0),
            ("sustained_s", arm.tolerances.sustained_s, 10.0),
            ("silence_s", arm.tolerances.silence_s, 10.0),
        ] {
            let problem = format!("must be above 0 and at most {most}");
            section.require(
                value > 0.0 && value <= most,
                &format!("tolerances.{key}"),
                problem,
            )?;
        }

        let rig_arm = Self {
            name: name.into(),
            gripper: arm.gripper.clone(),
            gripper_width: model.gripper_width,
            home: arm.home.iter().copied().collect(),
            envelope: Envelope {
                joints: tighten(&section, arm, &joints, model.limits)?,
                workspace: arm.workspace,
                tolerances: arm.tolerances,
                kinematics: model.kinematics,
            },
            joints,
        };
        if let Err(fault) = rig_arm.envelope.check(&rig_arm.home) {
            section.require(
                false,
                "home",
                format!("at this pose {}", rig_arm.describe(&fault)),
            )?;
        }
        Ok(rig_arm)
    }

    pub fn describe(&self, fault: &MotionFault) -> String {
        fault.describe(&self.joints, &self.envelope, &format!("arms.{}", self.name))
    }
}

/// The maker's limits, narrowed by the rig's.
fn tighten(
    section: &Section<'_>,
    arm: &ArmConfig,
    joints: &[String],
    mut limits: Vec<JointLimits>,
) -> Result<Vec<JointLimits>, ConfigError> {
    type Field = fn(&mut JointLimits) -> &mut f64;
    let fields: [(&str, &Option<Vec<f64>>, Field); 5] = [
        ("min", &arm.limits.min, |limits| &mut limits.min),
        ("max", &arm.limits.max, |limits| &mut limits.max),
        ("velocity", &arm.limits.velocity, |limits| {
            &mut limits.velocity
        }),
        ("acceleration", &arm.limits.acceleration, |limits| {
            &mut limits.acceleration
        }),
        ("jerk", &arm.limits.jerk, |limits| &mut limits.jerk),
    ];

    for (key, values, field) in fields {
        let Some(values) = values else { continue };
        let place = format!("limits.{key}");
        section.require_count(&place, values.len(), joints.len())?;

        for ((name, &value), limits) in joints.iter().zip(values).zip(&mut limits) {
            let (least, most) = match key {
                "min" | "max" => (limits.min, limits.max),
                _ => (0.001, *field(limits)),
            };
            let problem = format!("{name} has {value}; it must be from {least} to {most}");
            section.require((least..=most).contains(&value), &place, problem)?;
            *field(limits) = value;
        }
    }
    Ok(limits)
}
