//! What makes the daemon a service: watching its own threads, systemd, and metrics.

pub mod last_run;
pub mod metrics;
pub mod systemd;
pub mod vitals;
