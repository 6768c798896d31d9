//! The joints that a policy reads or commands: their normalisation, and what an action means.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::manifest::{require, require_distinct};

/// Named values that the model reads or writes as `(value - offset) / scale`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Channels {
    pub(crate) kind: Option<ActionKind>,
    /// Joints whose actions are positions, whatever `kind` says.
    #[serde(default)]
    pub(crate) absolute: Vec<String>,
    pub names: Vec<String>,
    pub units: Vec<String>,
    pub offset: Vec<f64>,
    pub scale: Vec<f64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ActionKind {
    Absolute,
    /// From the joints at the plan's tick.
    Relative,
    /// From the action before.
    Delta,
    Velocity,
}

impl Channels {
    pub fn kind(&self) -> ActionKind {
        self.kind.unwrap_or(ActionKind::Absolute)
    }

    pub(crate) fn normalise(&self, values: &[f64], into: &mut [f32]) {
        for (channel, (value, out)) in values.iter().zip(into).enumerate() {
            *out = ((value - self.offset[channel]) / self.scale[channel]) as f32;
        }
    }

    pub(crate) fn denormalise(&self, values: &[f32]) -> Vec<f64> {
        (values.iter().zip(&self.scale).zip(&self.offset))
            .map(|((&value, scale), offset)| f64::from(value) * scale + offset)
            .collect()
    }

    /// Whether this joint's actions count from where it is.
    pub fn counts_from_joint(&self, name: &String) -> bool {
        !matches!(self.kind(), ActionKind::Absolute) && !self.absolute.contains(name)
    }

    /// Turns a chunk of actions into joint positions. `origin` is what they count from.
    pub(crate) fn make_positions(&self, chunk: &mut [Vec<f64>], origin: &[f64], period: f64) {
        let (gain, adds_up) = match self.kind() {
            ActionKind::Absolute => return,
            ActionKind::Relative => (1.0, false),
            ActionKind::Delta => (1.0, true),
            ActionKind::Velocity => (period, true),
        };

        for (joint, name) in self.names.iter().enumerate() {
            if !self.counts_from_joint(name) {
                continue;
            }
            let mut from = origin[joint];
            for action in chunk.iter_mut() {
                action[joint] = from + gain * action[joint];
                if adds_up {
                    from = action[joint];
                }
            }
        }
    }

    pub(crate) fn check_as_state(&self) -> Result<()> {
        self.check("state")?;
        let problem = "belongs to actions; remove it";
        require(self.kind.is_none(), "state.kind", problem)?;
        require(self.absolute.is_empty(), "state.absolute", problem)
    }

    pub(crate) fn check_as_action(&self) -> Result<()> {
        self.check("action")?;
        let problem = "is missing; say what the actions mean, such as kind = \"absolute\"";
        require(self.kind.is_some(), "action.kind", problem)?;

        self.absolute.iter().try_for_each(|name| {
            let problem = format!("`{name}` is not among action.names");
            require(self.names.contains(name), "action.absolute", problem)
        })
    }

    fn check(&self, table: &str) -> Result<()> {
        let count = self.names.len();
        require(
            count > 0,
            &format!("{table}.names"),
            "needs at least one name",
        )?;
        require_distinct(&format!("{table}.names"), &self.names)?;

        for (key, length) in [
            ("units", self.units.len()),
            ("offset", self.offset.len()),
            ("scale", self.scale.len()),
        ] {
            let problem = format!("has {length} entries for {count} names; give one for each");
            require(length == count, &format!("{table}.{key}"), problem)?;
        }

        for ((name, offset), scale) in self.names.iter().zip(&self.offset).zip(&self.scale) {
            let problem = format!("{name} has {offset}; it must be a finite number");
            require(offset.is_finite(), &format!("{table}.offset"), problem)?;
            let problem = format!(
                "{name} has {scale}; it must be finite and above 0, also if {name} never moved"
            );
            require(
                scale.is_finite() && *scale > 0.0,
                &format!("{table}.scale"),
                problem,
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_action_becomes_positions_and_an_absolute_joint_stays_as_it_is() {
        for (kind, positions) in [
            (ActionKind::Absolute, [1.0, 2.0, -4.0]),
            (ActionKind::Relative, [11.0, 12.0, 6.0]),
            (ActionKind::Delta, [11.0, 13.0, 9.0]),
            (ActionKind::Velocity, [10.5, 11.5, 9.5]),
        ] {
            let channels = Channels {
                kind: Some(kind),
                absolute: vec!["gripper".into()],
                names: vec!["gripper".into(), "joint".into()],
                units: Vec::new(),
                offset: Vec::new(),
                scale: Vec::new(),
            };
            let mut chunk = [1.0, 2.0, -4.0].map(|action| vec![0.08, action]);
            channels.make_positions(&mut chunk, &[0.03, 10.0], 0.5);

            assert_eq!(chunk, positions.map(|position| vec![0.08, position]));
        }
    }
}
