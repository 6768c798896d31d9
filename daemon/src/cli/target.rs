//! Which daemon an operator's command is for.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use tokio::task::JoinSet;

use crate::bus::{Client, Credentials};
use crate::messages::Status;
use crate::rig::{Side, is_name, is_tls};
use crate::sockets;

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

impl Target {
    /// The endpoints to try: at least one.
    fn endpoints(&self) -> Result<(Vec<String>, Option<Credentials>)> {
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
            return Ok((vec![endpoint], credentials));
        }

        let found = sockets::find();
        match found.closed {
            _ if !found.endpoints.is_empty() => Ok((found.endpoints, None)),
            Some(path) => bail!(
                "you may not open {}; join the group `tactus`, and log in again",
                path.display()
            ),
            None => bail!(
                "no daemon answers on this machine; start `tactus run`, or give its endpoint with \
                 --connect"
            ),
        }
    }

    /// Asks every endpoint at once, so that a hung one holds up no other. Arm hosts come last.
    async fn ask_all(&self, stop: bool) -> Result<Vec<Result<(Client, Status)>>> {
        let ((endpoints, credentials), mut asking) = (self.endpoints()?, JoinSet::new());
        for endpoint in endpoints {
            let (credentials, robot) = (credentials.clone(), self.robot.clone());
            asking.spawn(async move {
                let client =
                    Client::connect(&endpoint, credentials.as_ref(), robot.as_deref()).await?;
                let status = match stop {
                    true => client.stop().await?,
                    false => client.status().await?,
                };
                Ok((client.for_robot(&status.robot), status))
            });
        }

        let mut answers: Vec<Result<(Client, Status)>> = asking.join_all().await;
        answers.sort_by_key(|answer| {
            answer
                .as_ref()
                .map_or(2, |(_, status)| u8::from(status.side == Side::Arm))
        });
        Ok(answers)
    }

    /// The one daemon that is meant, with its status. A guess could move the wrong arm.
    pub async fn choose(&self) -> Result<(Client, Status)> {
        let mut answers = self.ask_all(false).await?.into_iter();
        let (client, status) = answers
            .next()
            .ok_or_else(|| anyhow!("no daemon answers"))??;

        let its_arm_host =
            |other: &Status| (other.side, &other.robot) == (Side::Arm, &status.robot);
        if let Some((rival, other)) = answers.flatten().find(|(_, other)| !its_arm_host(other)) {
            bail!(
                "`{}` answers at {}, and `{}` at {}; choose with --robot or --connect",
                status.robot,
                client.endpoint(),
                other.robot,
                rival.endpoint()
            );
        }
        Ok((client, status))
    }

    /// Stops every daemon that could be meant. It fails if one that answers is still moving.
    pub async fn stop(&self) -> Result<Status> {
        let (mut stopped, mut silent) = (None, None);
        for answer in self.ask_all(true).await? {
            match answer {
                Ok((_, status)) => stopped = stopped.or(Some(status)),
                Err(error) if error.is::<crate::bus::NoAnswer>() => silent = Some(error),
                Err(error) => return Err(error),
            }
        }
        stopped.ok_or_else(|| silent.unwrap_or_else(|| anyhow!("no daemon answers")))
    }
}
