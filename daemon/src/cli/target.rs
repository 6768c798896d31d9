//! Which daemon an operator's command is for.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::bus::{Client, Credentials, NoAnswer};
use crate::messages::Status;
use crate::rig::{Side, is_name, is_tls};
use crate::sockets::{self, Found};

/// How long another endpoint may take to claim a robot that was named, and has answered. A
/// start that waited much longer would be refused as late.
const RIVAL_PATIENCE: Duration = Duration::from_secs(1);
/// An arm host tells its daemon of a stop, which would cancel a motion that was asked for meanwhile.
const ECHO: Duration = Duration::from_millis(50);

#[derive(Clone, clap::Args)]
pub struct Target {
    /// Where the daemon listens [default: as in the credentials, or the daemon on this machine]
    #[arg(long, value_name = "ENDPOINT", env = "TACTUS_CONNECT")]
    connect: Option<String>,

    /// Your file from `tactus certify`, for a daemon on another host
    #[arg(long, value_name = "FILE", env = "TACTUS_CREDENTIALS")]
    credentials: Option<PathBuf>,

    /// The robot's name [default: the one that answers]
    #[arg(long)]
    robot: Option<String>,
}

/// What an endpoint said.
struct Heard {
    endpoint: String,
    answer: Result<(Client, Status)>,
}

fn closed(path: &Path) -> anyhow::Error {
    anyhow!(
        "you may not open {}; join the group `tactus`, and log in again",
        path.display()
    )
}

impl Target {
    pub fn for_robot(&self, robot: Option<&str>) -> Self {
        Self {
            robot: robot.map(String::from).or(self.robot.clone()),
            ..self.clone()
        }
    }

    pub fn is_named(&self) -> bool {
        self.connect.is_some() || self.credentials.is_some() || self.robot.is_some()
    }

    /// It has at least one endpoint.
    fn find(&self) -> Result<(Found, Option<Credentials>)> {
        if let Some(robot) = &self.robot {
            ensure!(is_name(robot), "--robot: `{robot}` is not a robot's name");
        }
        let credentials = self
            .credentials
            .as_deref()
            .map(Credentials::read)
            .transpose()?;
        let theirs = credentials.as_ref().and_then(|each| each.endpoint.clone());
        if let Some(endpoint) = self.connect.clone().or(theirs) {
            ensure!(
                credentials.is_some() || !is_tls(&endpoint),
                "{endpoint} needs --credentials, a file from `tactus certify`"
            );
            return Ok((
                Found {
                    endpoints: vec![endpoint],
                    closed: None,
                },
                credentials,
            ));
        }
        ensure!(
            credentials.is_none(),
            "these credentials name no daemon; give --connect"
        );

        let found = sockets::find();
        match &found.closed {
            _ if !found.endpoints.is_empty() => Ok((found, None)),
            Some(path) => Err(closed(path)),
            None => bail!(
                "no daemon answers on this machine; start `tactus run`, or give its endpoint with \
                 --connect"
            ),
        }
    }

    /// Asks every endpoint at once, so that a hung one holds up no other. Daemons come first, then
    /// arm hosts, then failures.
    async fn ask_all(
        &self,
        endpoints: Vec<String>,
        credentials: Option<Credentials>,
        stop: bool,
    ) -> Vec<Heard> {
        let mut asking = JoinSet::new();
        for endpoint in endpoints {
            let (credentials, robot) = (credentials.clone(), self.robot.clone());
            asking.spawn(async move {
                let ask = async {
                    let client =
                        Client::connect(&endpoint, credentials.as_ref(), robot.as_deref()).await?;
                    let status = match stop {
                        true => client.stop().await?,
                        false => client.status().await?,
                    };
                    Ok((client.for_robot(&status.robot), status))
                };
                let answer = ask.await;
                Heard { endpoint, answer }
            });
        }

        let (mut heard, mut patience) = (Vec::new(), Duration::MAX);
        while let Ok(Some(next)) = timeout(patience, asking.join_next()).await {
            let next = next.expect("asking does not panic");
            if !stop
                && self.robot.is_some()
                && next
                    .answer
                    .as_ref()
                    .is_ok_and(|(_, status)| status.side == Side::Policy)
            {
                patience = RIVAL_PATIENCE;
            }
            heard.push(next);
        }
        heard.sort_by_key(|each| {
            (each.answer.as_ref()).map_or(2, |(_, status)| u8::from(status.side == Side::Arm))
        });
        heard
    }

    /// The one daemon that is meant, with its status. A guess could move the wrong arm, so
    /// unless the robot is named, one that is starting or hung counts too.
    pub async fn choose(&self) -> Result<(Client, Status)> {
        let (found, credentials) = self.find()?;
        let mut heard = self
            .ask_all(found.endpoints, credentials, false)
            .await
            .into_iter();
        let Heard { endpoint, answer } = heard.next().context("no daemon answers")?;
        let (client, status) = answer?;

        let is_rival = |other: &Heard| match &other.answer {
            Ok((_, theirs)) => (theirs.side, &theirs.robot) != (Side::Arm, &status.robot),
            Err(_) => self.robot.is_none(),
        };
        match heard.find(is_rival) {
            Some(rival) => bail!(
                "`{}` answers at {endpoint}, and there is also {}; choose with --robot or --connect",
                status.robot,
                rival.endpoint
            ),
            None => Ok((client, status)),
        }
    }

    /// Stops every daemon that could be meant. It fails unless each is known to be at rest.
    pub async fn stop(&self) -> Result<Status> {
        let (found, credentials) = self.find()?;
        let (mut stopped, mut silent, mut failed) = (Vec::new(), None, None);
        for Heard { answer, .. } in self.ask_all(found.endpoints, credentials, true).await {
            match answer {
                Ok((_, status)) => stopped.push(status),
                // It is still starting, or is another robot or no robot.
                Err(error) if error.is::<NoAnswer>() => silent = Some(error),
                Err(error) => failed = Some(error),
            }
        }

        if stopped.iter().any(|status| status.side == Side::Arm) {
            tokio::time::sleep(ECHO).await;
        }

        let unseen = found
            .closed
            .filter(|_| self.robot.is_none() || stopped.is_empty());
        let failed = failed.or(unseen.as_deref().map(closed));
        if failed.is_some() || stopped.len() > 1 {
            for status in stopped.iter().filter(|status| status.side == Side::Policy) {
                tracing::info!("`{}` is stopped", status.robot);
            }
        }
        let first = stopped.into_iter().next();
        let result = failed.map_or_else(
            || first.ok_or_else(|| silent.unwrap_or(anyhow!("no daemon answers"))),
            Err,
        );
        result.context("the stop is not confirmed, so use the emergency stop if an arm still moves")
    }
}
