//! Keeps the console connected to one robot.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::hub::Hub;
use crate::bus::{Client, Sight};
use crate::messages::Status;

const CHECK_EVERY: Duration = Duration::from_millis(100);
const DIAL_EVERY: Duration = Duration::from_secs(1);
/// The daemon encodes pictures only while some page has asked for them within this time.
const WANTED_FOR: Duration = Duration::from_secs(2);

/// Finds the daemon. After the first time it is told the robot, so that a page never turns to another.
pub trait Dial: AsyncFn(Option<&str>) -> Result<(Client, Status)> {}
impl<F: AsyncFn(Option<&str>) -> Result<(Client, Status)>> Dial for F {}

/// Until the daemon falls silent.
async fn listen(hub: &Arc<Hub>, client: Client, status: Status) -> Result<()> {
    let seeing = hub.clone();
    let see = move |sight| seeing.see(sight);
    see(Sight::Status(status.into()));
    let (_state, mut pictures) = (client.watch_state(see.clone()).await?, None);
    hub.heard().client = Some(client.clone());

    while hub
        .heard()
        .status
        .as_ref()
        .is_some_and(|(_, at)| at.elapsed() < DIAL_EVERY)
    {
        let wanted = hub
            .heard()
            .pictures_wanted
            .is_some_and(|at| at.elapsed() < WANTED_FOR);
        match (wanted, &pictures) {
            (true, None) => pictures = Some(client.watch_pictures(see.clone()).await?),
            (false, Some(_)) => pictures = None,
            _ => {}
        }
        tokio::time::sleep(CHECK_EVERY).await;
    }
    Ok(())
}

pub(super) async fn keep(hub: &Arc<Hub>, dial: impl Dial) -> ! {
    let mut robot = None;
    loop {
        let attempt = async {
            let (client, status) = dial(robot.as_deref()).await?;
            hub.heard().trouble = None;
            robot = Some(status.robot.clone());
            listen(hub, client, status).await
        };
        if let Err(error) = attempt.await {
            hub.heard().trouble = Some(error.to_string());
            tokio::time::sleep(DIAL_EVERY).await;
        }
    }
}
