//! A TCP connection to the controller: one JSON object a line, and replies matched by name.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::net::{SocketAddrV4, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::net::{SendFlags, sockopt};
use serde_json::Value;

use super::commands::Request;
use crate::arm::DeviceError;

/// Real replies are under 1 KiB.
const MAX_REPLY_BYTES: usize = 16 * 1024;

/// For connecting and for each reply. Realman's SDK waits half as long.
const TIMEOUT: Duration = Duration::from_secs(1);

struct Socket(Arc<TcpStream>);

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

pub struct Client {
    address: SocketAddrV4,
    reader: BufReader<Socket>,
}

/// Hands a whole line to the kernel, or fails. It never waits.
pub fn send(socket: &TcpStream, line: &str) -> io::Result<()> {
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    if rustix::net::send(socket, line.as_bytes(), flags)? == line.len() {
        Ok(())
    } else {
        Err(ErrorKind::WouldBlock.into())
    }
}

pub fn lost(address: SocketAddrV4, cause: impl std::fmt::Display) -> DeviceError {
    DeviceError::new(format!(
        "lost the connection to the controller at {address} ({cause}); check its cable and power"
    ))
}

/// Replies name themselves under `command` or under `state`.
pub fn is_named(reply: &Value, name: &str) -> bool {
    reply["command"] == name || reply["state"] == name
}

/// Each command has its own name for the field that says so.
pub fn is_success(reply: &Value) -> bool {
    let mut fields = reply.as_object().into_iter().flatten();
    fields.any(|(_, value)| value == true)
}

impl Client {
    pub fn dial(address: SocketAddrV4) -> Result<Self, DeviceError> {
        let connect = || -> io::Result<TcpStream> {
            let socket = TcpStream::connect_timeout(&address.into(), TIMEOUT)?;
            socket.set_nodelay(true)?;
            // Closing then discards what is unsent. Otherwise the kernel would go on delivering
            // old commands, even after this process has ended.
            sockopt::set_socket_linger(&socket, Some(Duration::ZERO))?;
            Ok(socket)
        };

        let socket = connect().map_err(|error| {
            DeviceError::new(format!(
                "cannot connect to a Realman controller at {address} ({error}); check `address`, \
                 the cable, and that the arm has finished starting"
            ))
        })?;
        Ok(Self {
            address,
            reader: BufReader::new(Socket(Arc::new(socket))),
        })
    }

    pub fn address(&self) -> SocketAddrV4 {
        self.address
    }

    pub fn socket(&self) -> &Arc<TcpStream> {
        &self.reader.get_ref().0
    }

    /// Sends a command and returns its reply. After an error, drop the client: replies carry no
    /// id, so a late one would be taken for the next command's.
    pub fn ask(&mut self, request: &Request<impl AsRef<str>>) -> Result<Value, DeviceError> {
        send(self.socket(), request.line.as_ref()).map_err(|error| lost(self.address, error))?;

        let deadline = Instant::now() + TIMEOUT;
        while let Some(message) = self.receive(Some(deadline))? {
            if is_named(&message, request.reply) {
                return Ok(message);
            }
        }
        Err(DeviceError::new(format!(
            "the controller at {} sent no {} reply in {TIMEOUT:?}; check that it is a Realman \
             controller of generation 3 or 4, and restart it if so",
            self.address, request.reply
        )))
    }

    /// Sends a command that the controller must accept.
    pub fn order(&mut self, request: &Request<impl AsRef<str>>) -> Result<(), DeviceError> {
        if is_success(&self.ask(request)?) {
            Ok(())
        } else {
            Err(DeviceError::new(format!(
                "the controller refused {}; look up the cause in the teach pendant's log",
                request.reply
            )))
        }
    }

    /// The next message; `None` once `deadline` has passed.
    pub fn receive(&mut self, deadline: Option<Instant>) -> Result<Option<Value>, DeviceError> {
        let address = self.address;
        let foreign = |what: &str| {
            DeviceError::new(format!(
                "{address} sent a reply {what}; check that `address` is a Realman controller's \
                 JSON port"
            ))
        };

        let mut line = Vec::new();
        while !line.ends_with(b"\r\n") || line.trim_ascii().is_empty() {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                return Ok(None);
            }
            (self.socket().set_read_timeout(left)).map_err(|error| lost(address, error))?;

            let bytes = match self.reader.fill_buf() {
                Ok([]) => return Err(lost(address, "it hung up")),
                Ok(bytes) => bytes,
                Err(error) if is_transient(&error) => continue,
                Err(error) => return Err(lost(address, error)),
            };
            let end = bytes.iter().position(|&byte| byte == b'\n');
            let taken = end.map_or(bytes.len(), |end| end + 1);
            line.extend_from_slice(&bytes[..taken]);
            self.reader.consume(taken);

            if line.len() > MAX_REPLY_BYTES {
                return Err(foreign(&format!("of over {MAX_REPLY_BYTES} bytes")));
            }
        }
        serde_json::from_slice(&line)
            .map(Some)
            .map_err(|_| foreign("that is not JSON"))
    }
}

/// Whether a read only timed out or met a signal.
pub fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
