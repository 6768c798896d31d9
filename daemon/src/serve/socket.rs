//! WebSocket connections, each on a thread of its own.

use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::net::TcpListener;
use tungstenite::handshake::server::{ErrorResponse, Request, Response};
use tungstenite::http::{StatusCode, header};
use tungstenite::protocol::WebSocketConfig;

use super::conversation::Conversation;
use super::{Server, wire};

const MAX_MESSAGE_BYTES: usize = 32 << 20;
const MAX_CONNECTIONS: usize = 256;
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(5);

/// Any web page may dial a loopback port, and only a browser names an origin.
fn refuse_browsers(request: &Request, response: Response) -> Result<Response, ErrorResponse> {
    if !request.headers().contains_key(header::ORIGIN) {
        return Ok(response);
    }
    let mut refusal = ErrorResponse::new(Some("send no Origin header".into()));
    *refusal.status_mut() = StatusCode::FORBIDDEN;
    Err(refusal)
}

fn converse(conversation: &mut Conversation<'_>, stream: &TcpStream) -> Result<()> {
    stream.set_nonblocking(false)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(HANDSHAKE_PATIENCE))?;
    let config = WebSocketConfig::default()
        .max_message_size(Some(MAX_MESSAGE_BYTES))
        .max_frame_size(Some(MAX_MESSAGE_BYTES));
    let mut socket = tungstenite::accept_hdr_with_config(stream, refuse_browsers, Some(config))
        .map_err(|error| anyhow!("{error}"))?;
    stream.set_read_timeout(None)?;

    loop {
        let message = match socket.read() {
            Ok(message) if message.is_binary() || message.is_text() => message.into_data(),
            Ok(_) => continue,
            Err(error @ tungstenite::Error::Capacity(_)) => return Err(error.into()),
            Err(_) => return Ok(()),
        };

        // Its kind is not known, so the client could not tell what a later answer belongs to.
        let message = wire::Message::parse(&message).inspect_err(|error| {
            socket.send(wire::error(0, error).into()).ok();
        })?;
        if let Some(answer) = conversation.hear(message) {
            socket.send(answer.into())?;
        }
        conversation.catch_up();
    }
}

fn attend(server: &Server, stream: &TcpStream) -> Result<()> {
    let mut conversation = Conversation::new(server)?;
    let result = converse(&mut conversation, stream);
    conversation.end("the connection closed", None);
    result
}

/// Serves until `interrupted`, and then closes every episode's recording.
pub async fn serve(
    server: &Arc<Server>,
    listener: TcpListener,
    interrupted: impl Future<Output = ()>,
) -> Result<()> {
    let mut connections: Vec<(Weak<TcpStream>, JoinHandle<()>)> = Vec::new();
    let accept = async {
        loop {
            let stream = Arc::new(listener.accept().await?.0.into_std()?);
            connections.retain(|(_, thread)| !thread.is_finished());
            if connections.len() == MAX_CONNECTIONS {
                tracing::warn!("refused a connection: {MAX_CONNECTIONS} are open");
                continue;
            }

            let (server, handle) = (server.clone(), Arc::downgrade(&stream));
            let thread = std::thread::Builder::new().spawn(move || {
                if let Err(error) = attend(&server, &stream) {
                    let cause = format!("{error:#}").replace(char::is_control, " ");
                    tracing::warn!("closed a connection: {cause}");
                }
            })?;
            connections.push((handle, thread));
        }
    };
    let result = tokio::select! {
        failed = accept => failed,
        () = interrupted => Ok(()),
    };

    for (stream, thread) in connections {
        stream
            .upgrade()
            .map(|stream| stream.shutdown(Shutdown::Both));
        thread.join().ok();
    }
    result
}
