//! Where a daemon puts its own Unix socket, and where the command line looks for daemons.

use std::fs::{DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::net::TcpStream;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Access, access};

use crate::rig::Side;

pub const DEFAULT_ENDPOINT: &str = "tcp/127.0.0.1:7447";
pub const UNIX: &str = "unixsock-stream/";

/// The package gives it to the group `tactus`.
const SHARED_FOLDER: &str = "/run/tactus";

/// A folder that takes the place of all others, and of loopback.
pub fn chosen_folder() -> Option<PathBuf> {
    let folder = std::env::var_os("TACTUS_RUNTIME_DIR");
    folder.filter(|folder| !folder.is_empty()).map(Into::into)
}

fn own_folder() -> Option<PathBuf> {
    Some(dirs::runtime_dir().or_else(dirs::state_dir)?.join("tactus"))
}

pub fn endpoint(socket: &Path) -> String {
    format!("{UNIX}{}", socket.display())
}

/// The path for a daemon's socket. Its folder is made, for this user alone, unless it is there.
pub fn prepare(robot: &str, side: Side) -> Result<PathBuf> {
    let shared = access(SHARED_FOLDER, Access::WRITE_OK).map(|()| SHARED_FOLDER.into());
    let folder = (chosen_folder().or(shared.ok()).or_else(own_folder))
        .context("there is no folder for a socket; set TACTUS_RUNTIME_DIR")?;
    (DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder))
    .with_context(|| format!("cannot make {}", folder.display()))?;

    Ok(folder.join(match side {
        Side::Policy => format!("{robot}.sock"),
        Side::Arm => format!("{robot}.arm.sock"),
    }))
}

pub fn open_to_group(socket: &Path) -> io::Result<()> {
    // Zenoh's lock outlives a killed daemon, and the next may run as another member. If the file is
    // already theirs, it is open already.
    std::fs::set_permissions(
        socket.with_extension("sock.lock"),
        Permissions::from_mode(0o660),
    )
    .ok();
    std::fs::set_permissions(socket, Permissions::from_mode(0o660))
}

/// The endpoints on this machine at which something listens.
#[derive(Default)]
pub struct Found {
    pub endpoints: Vec<String>,
    /// A folder or a socket that this user may not open.
    pub closed: Option<PathBuf>,
}

impl Found {
    fn note<T>(&mut self, path: &Path, result: io::Result<T>) -> Option<T> {
        if result
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
        {
            self.closed = Some(path.into());
        }
        result.ok()
    }
}

pub fn find() -> Found {
    let mut found = Found::default();
    let folders = match chosen_folder() {
        Some(folder) => vec![folder],
        None => [SHARED_FOLDER.into()]
            .into_iter()
            .chain(own_folder())
            .collect(),
    };

    for folder in folders {
        let entries = found.note(&folder, folder.read_dir());
        for socket in entries
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
        {
            if socket
                .extension()
                .is_some_and(|extension| extension == "sock")
                && found.note(&socket, UnixStream::connect(&socket)).is_some()
            {
                found.endpoints.push(endpoint(&socket));
            }
        }
    }

    let loopback = DEFAULT_ENDPOINT.trim_start_matches("tcp/");
    if chosen_folder().is_none() && TcpStream::connect(loopback).is_ok() {
        found.endpoints.push(DEFAULT_ENDPOINT.into());
    }
    found
}
