//! What the holder, `tactus run`, and the arm host tell each other. They share no clock, so each
//! stamp says whose it is.

use serde::{Deserialize, Serialize};
use tactus_drivers::clock::Stamp;

use crate::control::joints::ArmReport;

/// From the holder: it asks for the arms or keeps them, and says how it wants the gate.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hold {
    /// New whenever the holder has lost the arms. Its joint commands carry it as their `boot`.
    pub lease: String,
    /// From the offer that the holder has agreed to. A restarted host may have other terms.
    pub boot: String,
    /// Rises with every hold.
    pub serial: u64,
    /// On the holder's clock.
    pub sent: Stamp,
    /// `sent` of the newest bulletin, by which the host tells a hold's age on its own clock.
    pub echo: Stamp,
    /// The holder's own gate.
    pub opening: Option<u64>,
    pub recoveries: u64,
    /// The host's count of stops, as far as the holder has obeyed it.
    pub stops: u64,
}

/// From the arm host.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bulletin {
    /// On the host's clock, like the reports' stamps.
    pub sent: Stamp,
    pub stops: u64,
    pub tenancy: Tenancy,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tenancy {
    Free(Offer),
    Held {
        lease: String,
        /// The newest hold's `sent`, and when it came.
        heard: (Stamp, Stamp),
        reports: Vec<Relayed>,
    },
}

/// What a holder would get.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    pub boot: String,
    /// The parts of the host's rig that the holder's must agree with.
    pub terms: serde_json::Value,
    pub dry_run: bool,
    pub descriptions: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Relayed {
    /// Its place among the rig's arms.
    pub arm: usize,
    pub report: ArmReport,
    /// The report's fault, in words.
    pub fault: Option<String>,
}
