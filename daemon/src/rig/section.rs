//! Checks of one table of the configuration, whose errors name the whole key.

use crate::config::{Config, ConfigError};

const MAX_NAME_LENGTH: usize = 64;

pub(super) type Checked<T = ()> = Result<T, ConfigError>;

pub(super) struct Section<'a> {
    config: &'a Config,
    prefix: String,
}

pub fn is_name(name: &str) -> bool {
    (1..=MAX_NAME_LENGTH).contains(&name.chars().count())
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || c == '_' || c == '-')
}

impl<'a> Section<'a> {
    pub fn top(config: &'a Config) -> Self {
        Self {
            config,
            prefix: String::new(),
        }
    }

    pub fn table(&self, name: &str) -> Self {
        Self {
            config: self.config,
            prefix: format!("{}{name}.", self.prefix),
        }
    }

    pub fn error(&self, key: &str, problem: impl Into<String>) -> ConfigError {
        self.config.error(&format!("{}{key}", self.prefix), problem)
    }

    pub fn require(&self, holds: bool, key: &str, problem: impl Into<String>) -> Checked {
        if holds {
            Ok(())
        } else {
            Err(self.error(key, problem))
        }
    }

    /// Names become parts of Zenoh keys and topics, where other characters have meanings.
    pub fn require_name(&self, key: &str, name: &str) -> Checked {
        let problem =
            format!("`{name}` must be 1 to {MAX_NAME_LENGTH} letters, digits, `_` or `-`");
        self.require(is_name(name), key, problem)
    }

    pub fn require_count(&self, key: &str, given: usize, joints: usize) -> Checked {
        let problem = format!("has {given} entries; give one for each of the {joints} joints");
        self.require(given == joints, key, problem)
    }

    pub fn require_zenoh_key(&self, key: &str, value: &str) -> Checked {
        let exact = zenoh::key_expr::keyexpr::new(value).is_ok() && !value.contains('*');
        let problem = format!("`{value}` must be a Zenoh key with no leading `/` and no wildcard");
        self.require(exact, key, problem)
    }

    /// The settings under `key`, which must be there exactly if the device is of their kind.
    pub fn settings<T: Clone>(
        &self,
        key: &str,
        settings: &Option<T>,
        needed: bool,
    ) -> Checked<Option<T>> {
        self.require(
            settings.is_some() || !needed,
            key,
            "is missing, and this `kind` needs it",
        )?;
        self.require(
            settings.is_none() || needed,
            key,
            "is for another `kind`; remove it, or change `kind`",
        )?;
        Ok(settings.clone())
    }

    /// Takes over a driver's own verdict on its settings.
    pub fn adopt(&self, verdict: Result<(), (String, String)>) -> Checked {
        verdict.map_err(|(key, problem)| self.error(&key, problem))
    }
}
