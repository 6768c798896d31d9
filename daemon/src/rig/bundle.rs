//! Refuses a bundle that was trained on other joints, units or cameras than the rig has.

use tactus_models::{Channels, Manifest, Timing};

use super::Rig;
use super::section::{Checked, Section};
use crate::config::ConfigError;
use crate::control::budget::Cadence;

impl Rig {
    pub fn cadence(&self, timing: &Timing) -> Result<Cadence, ConfigError> {
        Cadence::choose(timing, self.config.policy.cadence)
            .map_err(|problem| self.config.error("policy.cadence", problem))
    }

    pub fn check_bundle(&self, manifest: &Manifest) -> Checked {
        self.check_devices(manifest)?;
        let cadence = self.cadence(&manifest.timing)?;
        if let Some(delay) = self.config.policy.delay_ticks {
            (cadence.check_delay(&manifest.timing, delay))
                .map_err(|problem| self.config.error("policy.delay_ticks", problem))?;
        }
        Ok(())
    }

    /// Joints and cameras match by name, in any order.
    pub fn check_devices(&self, manifest: &Manifest) -> Checked {
        let top = Section::top(&self.config);
        self.check_channels(&top, "state", &manifest.state)?;
        self.check_channels(&top, "action", &manifest.action)?;
        for name in self.joint_names() {
            let problem =
                format!("the bundle's action.names has no `{name}`; take it out of the rig");
            top.require(manifest.action.names.contains(&name), "arms", problem)?;
        }

        for spec in &manifest.cameras {
            let (name, rate) = (&spec.name, manifest.timing.rate_hz);
            let camera = self.cameras.get(name).ok_or_else(|| {
                top.error(
                    "cameras",
                    format!("the bundle reads a camera `{name}`; add [cameras.{name}]"),
                )
            })?;

            let section = top.table("cameras").table(name);
            let problem = format!(
                "set it to {:?}, which the bundle was trained on",
                spec.source
            );
            section.require(camera.size == spec.source, "size", problem)?;
            let problem = format!("must be at least the bundle's timing.rate_hz, {rate}");
            section.require(camera.fps >= rate, "fps", problem)?;
        }
        Ok(())
    }

    fn check_channels(&self, top: &Section<'_>, table: &str, channels: &Channels) -> Checked {
        let joints = self.joints();
        for (name, unit) in channels.names.iter().zip(&channels.units) {
            let joint = joints.iter().find(|joint| joint.name == *name).ok_or_else(|| {
                let problem = format!(
                    "the bundle's {table}.names has `{name}`, and the rig has {}; name the rig's \
                     `joints` and `gripper` as in training",
                    self.joint_names().join(", ")
                );
                top.error("arms", problem)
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
