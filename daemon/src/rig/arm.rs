//! A checked arm: its driver, its poses, and its envelope.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use tactus_drivers::arm::{ArmModel, franka, realman};
use tactus_drivers::motion::{Envelope, JointLimits, Kinematics, MotionFault};
use tactus_drivers::sim::{Body, Model};
use tactus_drivers::{Joints, MAX_JOINTS};

use super::section::{Checked, Section};
use crate::config::{ArmConfig, ArmKind, ZenohArmConfig};

/// The pose that episodes start from.
pub const HOME: &str = "home";

/// In m/s. It is below the speed at which a Franka has a reflex.
const MAX_TOOL_SPEED: f64 = 1.5;

#[derive(Clone, Debug)]
pub enum ArmDriver {
    Sim,
    Franka(franka::Settings),
    Realman(realman::Settings),
    Zenoh(ZenohArmConfig),
}

#[derive(Clone, Debug)]
pub struct RigArm {
    pub name: String,
    pub driver: ArmDriver,
    /// What a simulated task is laid out for.
    pub model: Model,
    pub joints: Vec<String>,
    pub gripper: Option<String>,
    /// The gripper's widest opening, in metres.
    pub gripper_width: f64,
    pub home: Joints,
    /// Every named pose, `home` among them.
    pub poses: BTreeMap<String, Joints>,
    pub envelope: Envelope,
}

fn driver(section: &Section<'_>, arm: &ArmConfig) -> Checked<(ArmDriver, ArmModel)> {
    let is = |kind| arm.kind == kind;
    let problem = "is only for the kind `sim`; remove it";
    section.require(is(ArmKind::Sim) || arm.model.is_none(), "model", problem)?;
    let franka = section.settings("franka", &arm.franka, is(ArmKind::Franka))?;
    let realman = section.settings("realman", &arm.realman, is(ArmKind::Realman))?;
    let zenoh = section.settings("zenoh", &arm.zenoh, is(ArmKind::Zenoh))?;

    Ok(if let Some(settings) = franka {
        section.table("franka").adopt(settings.check())?;
        (ArmDriver::Franka(settings.clone()), settings.model())
    } else if let Some(settings) = realman {
        section.table("realman").adopt(settings.check())?;
        (ArmDriver::Realman(settings.clone()), settings.model())
    } else if let Some(settings) = zenoh {
        let model = zenoh_model(&section.table("zenoh"), arm, &settings)?;
        (ArmDriver::Zenoh(settings), model)
    } else {
        (ArmDriver::Sim, arm.model.unwrap_or_default().arm())
    })
}

/// Nothing is known of such an arm's limits, so they start out infinite and the rig must give all.
fn zenoh_model(
    section: &Section<'_>,
    arm: &ArmConfig,
    settings: &ZenohArmConfig,
) -> Checked<ArmModel> {
    section.require_zenoh_key("state_key", &settings.state_key)?;
    section.require_zenoh_key("command_key", &settings.command_key)?;
    section.require(
        (100.0..=1000.0).contains(&settings.rate_hz),
        "rate_hz",
        "must be from 100 to 1000",
    )?;

    section.require(
        (0.01..=1.0).contains(&settings.max_gap_s),
        "max_gap_s",
        "must be from 0.01 to 1",
    )?;

    let count = settings.links.len();
    section.require(
        (1..=MAX_JOINTS).contains(&count),
        "links",
        format!("must have 1 to {MAX_JOINTS} rows"),
    )?;
    let numbers = settings
        .links
        .iter()
        .flat_map(|link| [link.a, link.alpha, link.d, link.offset]);
    let finite = numbers.chain(settings.tool).all(f64::is_finite);
    section.require(
        finite,
        "links",
        "`links` and `tool` must hold finite numbers",
    )?;

    let gripper = section
        .settings("gripper", &settings.gripper, arm.gripper.is_some())
        .map_err(|_| {
            section.error(
                "gripper",
                "must be there exactly if the arm names a `gripper`",
            )
        })?;
    if let Some(gripper) = &gripper {
        section.require_zenoh_key("gripper.command_key", &gripper.command_key)?;
        let width = gripper.width_m > 0.0 && gripper.width_m < 1.0;
        section.require(width, "gripper.width_m", "must be between 0 and 1")?;
    }

    let unknown = JointLimits {
        min: f64::NEG_INFINITY,
        max: f64::INFINITY,
        velocity: f64::INFINITY,
        acceleration: f64::INFINITY,
        jerk: f64::INFINITY,
        taper: None,
    };
    Ok(ArmModel {
        kinematics: Kinematics::new(&settings.links, settings.tool.into()),
        limits: vec![unknown; count],
        gripper_width: gripper.map_or(0.0, |gripper| gripper.width_m),
    })
}

/// The maker's limits, narrowed by the rig's and then by the speed scale.
fn tighten(
    section: &Section<'_>,
    arm: &ArmConfig,
    joints: &[String],
    mut limits: Vec<JointLimits>,
    speed_scale: f64,
) -> Checked<Vec<JointLimits>> {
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
        let is_position = matches!(key, "min" | "max");
        if let Some(values) = values {
            section.require_count(key, values.len(), joints.len())?;
        }

        for (joint, (name, limits)) in joints.iter().zip(&mut limits).enumerate() {
            let value = values
                .as_ref()
                .map_or(*field(limits), |values| values[joint]);
            section.require(
                value.is_finite(),
                key,
                format!("needs a finite value for {name}"),
            )?;

            let (least, most) = if is_position {
                (limits.min, limits.max)
            } else {
                (0.001, *field(limits))
            };
            let problem = format!("{name} has {value}; it must be from {least} to {most}");
            section.require((least..=most).contains(&value), key, problem)?;
            *field(limits) = if is_position {
                value
            } else {
                value * speed_scale
            };
        }
    }
    Ok(limits)
}

fn check_bounds(section: &Section<'_>, arm: &ArmConfig) -> Checked {
    let (min, max) = (arm.workspace.min, arm.workspace.max);
    let is_box = (0..3).all(|axis| min[axis] < max[axis] && (max[axis] - min[axis]).is_finite());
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
        section
            .table("tolerances")
            .require(value > 0.0 && value <= most, key, problem)?;
    }
    Ok(())
}

impl ArmDriver {
    /// The robot's own address, if the driver dials one.
    pub fn address(&self) -> Option<&str> {
        match self {
            Self::Franka(settings) => Some(settings.address.trim()),
            Self::Realman(settings) => Some(settings.address.trim()),
            Self::Zenoh(_) | Self::Sim => None,
        }
    }
}

impl RigArm {
    /// The built-in simulator, or one on this machine that plays a maker's protocol.
    pub(super) fn is_stand_in(&self) -> bool {
        let host = self
            .driver
            .address()
            .and_then(|text| text.split(':').next());
        matches!(self.driver, ArmDriver::Sim)
            || host.is_some_and(|host| host.parse().is_ok_and(|ip: Ipv4Addr| ip.is_loopback()))
    }

    pub(super) fn new(
        section: &Section<'_>,
        name: &str,
        arm: &ArmConfig,
        speed_scale: f64,
    ) -> Checked<Self> {
        let (driver, model) = driver(section, arm)?;
        let count = model.limits.len();
        let numbered = || (1..=count).map(|joint| format!("joint{joint}")).collect();
        let joints: Vec<String> = arm.joints.clone().unwrap_or_else(numbered);
        section.require_count("joints", joints.len(), count)?;
        check_bounds(section, arm)?;
        let tool_speed = arm.limits.tool_speed_m_s.unwrap_or(MAX_TOOL_SPEED);
        let problem = format!("must be from 0.01 to {MAX_TOOL_SPEED}");
        section.require(
            (0.01..=MAX_TOOL_SPEED).contains(&tool_speed),
            "limits.tool_speed_m_s",
            problem,
        )?;

        let mut rig_arm = Self {
            name: name.into(),
            driver,
            model: match arm.kind {
                ArmKind::Realman => Model::Rm65,
                _ => arm.model.unwrap_or_default(),
            },
            gripper: arm.gripper.clone(),
            gripper_width: model.gripper_width,
            home: Joints::new(),
            poses: BTreeMap::new(),
            envelope: Envelope {
                joints: tighten(
                    &section.table("limits"),
                    arm,
                    &joints,
                    model.limits,
                    speed_scale,
                )?,
                workspace: arm.workspace,
                tool_speed: tool_speed * speed_scale,
                tolerances: arm.tolerances,
                kinematics: model.kinematics,
            },
            joints,
        };

        section.require(
            !arm.poses.contains_key(HOME),
            "poses.home",
            "belongs in the key `home`",
        )?;
        rig_arm.home = rig_arm.pose(section, HOME, &arm.home)?;
        rig_arm.poses.insert(HOME.into(), rig_arm.home.clone());
        for (name, pose) in &arm.poses {
            let pose = rig_arm.pose(&section.table("poses"), name, pose)?;
            rig_arm.poses.insert(name.clone(), pose);
        }
        Ok(rig_arm)
    }

    fn pose(&self, section: &Section<'_>, key: &str, pose: &[f64]) -> Checked<Joints> {
        section.require_count(key, pose.len(), self.joints.len())?;
        (self.envelope.check(pose))
            .map_err(|fault| section.error(key, format!("at this pose {}", self.cause(&fault))))?;
        Ok(pose.iter().copied().collect())
    }

    pub fn body(&self) -> Body {
        Body {
            model: self.model,
            kinematics: self.envelope.kinematics.clone(),
            home: self.home.clone(),
            widest: self.gripper_width,
        }
    }

    pub fn describe(&self, fault: &MotionFault) -> String {
        match fault {
            MotionFault::OutsideLimits { .. } | MotionFault::OutsideWorkspace { .. } => {
                format!("{}; guide it back by hand", self.cause(fault))
            }
            _ => self.cause(fault),
        }
    }

    fn cause(&self, fault: &MotionFault) -> String {
        fault.describe(&self.joints, &self.envelope, &format!("arms.{}", self.name))
    }
}
