//! A `[[memory]]` entry of the manifest.

use serde::Deserialize;

use crate::Result;
use crate::manifest::{one, require};

const MAX_TOKENS: u32 = 4096;

#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
pub(crate) enum MemorySpec {
    Carry {
        input: String,
        output: String,
    },
    Cache {
        input: String,
        output: String,
    },
    Window {
        input: String,
        output: String,
        length: u32,
    },
    Bank {
        input: String,
        output: String,
        short: u32,
        long: u32,
        #[serde(default = "one")]
        group: u32,
        summarise: Option<String>,
    },
}

impl MemorySpec {
    /// The input of `remember`, and the output that fills it.
    pub fn ends(&self) -> (&String, &String) {
        let (Self::Carry { input, output }
        | Self::Cache { input, output }
        | Self::Window { input, output, .. }
        | Self::Bank { input, output, .. }) = self;
        (input, output)
    }

    pub fn check(&self) -> Result<()> {
        let size = |tokens: u32| (1..=MAX_TOKENS).contains(&tokens);
        match *self {
            Self::Carry { .. } | Self::Cache { .. } => Ok(()),
            Self::Window { length, .. } => {
                let problem = format!("must be from 1 to {MAX_TOKENS}");
                require(size(length), "memory.length", problem)
            }
            Self::Bank {
                short,
                long,
                group,
                ref summarise,
                ..
            } => {
                let problem = format!("and memory.long must add up to from 1 to {MAX_TOKENS}");
                require(size(short.saturating_add(long)), "memory.short", problem)?;
                let problem = "must be 0, or at least 2 so that there is a pair to merge";
                require(long != 1, "memory.long", problem)?;
                let problem = format!("must be from 1 to {}", short.max(1));
                require((1..=short.max(1)).contains(&group), "memory.group", problem)?;

                if short == 0 || long == 0 {
                    let problem = "has no use without both a short and a long bank; remove it";
                    return require(summarise.is_none(), "memory.summarise", problem);
                }
                let problem = "is needed to make one token of a group";
                require(
                    group == 1 || summarise.is_some(),
                    "memory.summarise",
                    problem,
                )
            }
        }
    }
}
