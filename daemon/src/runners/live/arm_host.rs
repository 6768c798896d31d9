//! `tactus arm`: the servos alone, for a holder on another host.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use crossbeam::channel::bounded;

use super::link::host::{Host, Parts};
use super::threads::{Priority, Threads};
use super::{
    REQUEST_BACKLOG, STATUS_BACKLOG, arms, claim_privileges, close_session, first_status, unrested,
    wait_until,
};
use crate::bus::{self, Inboxes, Keys};
use crate::rig::Rig;
use crate::runners::arm::{Lease, wire};
use crate::service::{last_run, metrics, vitals};
use crate::tap::tap;

pub struct ArmHost {
    pub endpoints: String,
    zenoh: zenoh::Session,
    threads: Threads,
    closed: Arc<AtomicBool>,
}

impl ArmHost {
    /// Returns once the arms are open, and the host is listening.
    pub async fn start(rig: Rig) -> Result<Self> {
        let mut threads = Threads::default();
        let memory_locked = claim_privileges(&rig, &mut threads)?;
        let (zenoh, endpoints) = bus::listen(&rig).await?;
        let robot = &rig.config.robot;
        last_run::claim(&crate::onnx_runtime::data_dir()?, robot, rig.side)?;

        let (keys, (gate, inlet, ports)) = (Keys::new(robot), wire(&rig, ""));
        vitals::guard(gate.clone())?;
        let (mut descriptions, mut reports, mut published_reports) =
            (Vec::new(), Vec::new(), Vec::new());
        for (port, arm) in ports.into_iter().zip(&rig.arms) {
            let (opened, [for_link, for_bus]) = arms::spawn(&mut threads, port, &zenoh)?;
            tracing::info!("arms.{} is {}", arm.name, opened.description);
            descriptions.push(opened.description);
            reports.push(for_link);
            published_reports.push(for_bus);
        }

        let (requests, to_handle) = bounded(REQUEST_BACKLOG);
        let (to_publisher, statuses) = tap(STATUS_BACKLOG);
        let status = first_status(&rig, &threads, memory_locked);
        let newest = bus::publish_status(&zenoh, &keys, statuses, status.clone()).await?;
        bus::publish_joint_states(&zenoh, &keys, rig.joint_names(), published_reports).await?;
        metrics::serve(&rig, newest.clone()).await?;

        let closed = Arc::<AtomicBool>::default();
        let mut host = Host::new(Parts {
            descriptions,
            end: bus::link::host_end(&zenoh, &keys)?,
            lease: Lease::new(&status.boot, gate.clone(), inlet),
            gate: gate.clone(),
            reports,
            requests: to_handle,
            statuses: to_publisher,
            status,
            closing: threads.closing(),
            closed: closed.clone(),
            rig,
        });
        host.wait_for_arms();
        threads.repeat("commands", Priority::Commands, move || host.cycle())?;
        let inboxes = Inboxes {
            clerk: requests.clone(),
            tick: requests,
        };
        bus::serve_operators(&zenoh, &keys, (gate, Arc::default()), inboxes, newest).await?;
        super::receivers::spawn(&mut threads)?;

        Ok(Self {
            endpoints,
            zenoh,
            threads,
            closed,
        })
    }

    /// Brakes the arms and ends the threads, within a bounded time.
    pub async fn shut_down(self) -> Result<()> {
        self.threads.begin_closing();
        let rested = wait_until(|| self.closed.load(Ordering::SeqCst)).await;
        close_session(&self.zenoh).await;
        self.threads.end();
        ensure!(rested, unrested());
        Ok(())
    }
}
