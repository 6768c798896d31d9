//! One page's WebSocket.
//!
//! The page answers each piece of news before it gets the next. So nothing old queues up for a slow
//! page, and each answer is a heartbeat: a motion that the page began lasts only as long as the page.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::response::Response;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};

use super::Console;
use super::hub::Cursor;
use super::orders::Order;
use crate::messages::{Command, Heartbeat};

const NEWS_EVERY: Duration = Duration::from_millis(80);
const MAX_MESSAGE_BYTES: usize = 2 * Command::MAX_PAYLOAD_BYTES;
const ORDERS_AT_ONCE: usize = 16;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Said {
    Seen { pictures: bool },
    Order(Order),
}

pub(super) async fn open(
    State(console): State<Arc<Console>>,
    upgrade: WebSocketUpgrade,
) -> Response {
    (upgrade.max_message_size(MAX_MESSAGE_BYTES)).on_upgrade(move |socket| async move {
        converse(&console, socket).await;
    })
}

/// Until the page goes away.
async fn converse(console: &Arc<Console>, mut socket: WebSocket) -> Option<()> {
    let (heartbeat, mut cursor) = (Heartbeat::promise(), Cursor::default());
    let (done, mut results) = mpsc::channel(ORDERS_AT_ONCE);
    let mut pace = interval(NEWS_EVERY);
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    // Once the page is ready for more: whether it shows pictures.
    let mut ready = Some(false);

    loop {
        tokio::select! {
            message = socket.recv() => {
                let Message::Text(text) = message?.ok()? else {
                    continue;
                };
                match serde_json::from_str(&text) {
                    Ok(Said::Seen { pictures }) => {
                        ready = Some(pictures);
                        if let Ok(client) = console.hub.client() && console.guard.may_drive() {
                            client.beat_once(heartbeat).await;
                        }
                    }
                    // Each has its own task, so that a stop waits for no other.
                    Ok(Said::Order(order)) => {
                        let (console, done) = (console.clone(), done.clone());
                        tokio::spawn(async move { done.try_send(order.carry_out(&console, heartbeat).await).ok() });
                    }
                    Err(error) => drop(done.try_send(Err(error.into()))),
                }
            }
            Some(result) = results.recv() => {
                let result = result.map_or_else(|error| json!({"refused": format!("{error:#}")}), |text| json!({"done": text}));
                socket.send(result.to_string().into()).await.ok()?;
            }
            _ = pace.tick(), if ready.is_some() => {
                for picture in console.hub.new_pictures(&mut cursor, ready.take()?) {
                    socket.send(Message::Binary(picture)).await.ok()?;
                }
                socket.send(console.hub.news(&mut cursor, console.guard.may_drive()).into()).await.ok()?;
            }
        }
    }
}
