//! `tactus certify`: makes credentials for hosts and people, and enters them in the rig.

mod authority;

use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use toml_edit::{Array, DocumentMut, Item, Value};

use self::authority::{Authority, KEY_FILE, write};
use super::output::{Output, shell_word};
use crate::bus::Credentials;
use crate::config::{Config, POLICY_HOST};
use crate::rig::{is_name, is_tls};

/// Beside the rig. It has a folder for each robot.
const FOLDER: &str = "access";
const ARM_HOST: &str = "arm-host";

#[derive(clap::Args)]
pub struct Args {
    /// The rig's TOML file. It is edited, and the credentials go into access/ROBOT beside it
    #[arg(long, value_name = "FILE")]
    config: PathBuf,

    /// Have `tactus run` listen for operators here: IP or IP:PORT [default port: 7447]
    #[arg(long, value_name = "ADDRESS", value_parser = address::<7447>)]
    host: Option<SocketAddr>,

    /// Put the arms under `tactus arm` here: IP or IP:PORT [default port: 7448]
    #[arg(long, value_name = "ADDRESS", value_parser = address::<7448>)]
    arm_host: Option<SocketAddr>,

    /// People or programs who may see the status, joints and cameras
    #[arg(long, value_name = "NAME", num_args = 1..)]
    watch: Vec<String>,

    /// Those who may also stop the robot
    #[arg(long, value_name = "NAME", num_args = 1..)]
    stop: Vec<String>,

    /// Those who may also start, home, recover and load
    #[arg(long, value_name = "NAME", num_args = 1..)]
    drive: Vec<String>,
}

fn address<const PORT: u16>(text: &str) -> Result<SocketAddr, &'static str> {
    let alone = |_| text.parse().map(|ip: IpAddr| SocketAddr::new(ip, PORT));
    (text.parse().or_else(alone).ok())
        .filter(|address| !address.ip().is_unspecified() && address.port() != 0)
        .ok_or("give the IP address at which the others reach that host")
}

/// A comment after the old value stays.
fn set(rig: &mut DocumentMut, table: &str, key: &str, value: impl Into<Value>) {
    let (item, mut value) = (
        &mut rig.entry(table).or_insert(toml_edit::table())[key],
        value.into(),
    );
    if let Some(old) = item.as_value() {
        value.decor_mut().clone_from(old.decor());
    }
    *item = Item::Value(value);
}

fn file(config: &Config, name: &str) -> String {
    format!("{FOLDER}/{}/{name}.json", config.robot)
}

impl Args {
    fn people(&self) -> Result<Vec<&String>> {
        let people: Vec<_> = [&self.watch, &self.stop, &self.drive]
            .into_iter()
            .flatten()
            .collect();
        for (place, name) in people.iter().enumerate() {
            ensure!(
                is_name(name),
                "`{name}` must be 1 to 64 letters, digits, `_` or `-`"
            );
            ensure!(
                ![POLICY_HOST, ARM_HOST].contains(&name.as_str()),
                "`{name}` is a host's name"
            );
            ensure!(
                !people[..place].contains(name),
                "`{name}` is named twice; each role includes the lesser ones"
            );
        }
        ensure!(
            self.host.or(self.arm_host).is_some() || !people.is_empty(),
            "give --host, --arm-host, or a name with --watch, --stop or --drive"
        );
        ensure!(
            self.host.is_none() || self.host != self.arm_host,
            "the two hosts need different addresses or ports"
        );
        Ok(people)
    }

    /// Returns the hosts that need credentials, each with the address that it serves at.
    fn enter_hosts(
        &self,
        config: &Config,
        rig: &mut DocumentMut,
    ) -> Vec<(&'static str, Option<SocketAddr>)> {
        let mut hosts = Vec::new();
        if let Some(address) = self.host {
            let local = config
                .zenoh
                .listen
                .iter()
                .flatten()
                .filter(|each| !is_tls(each));
            let listen = local.cloned().chain([format!("quic/{address}")]);
            set(rig, "zenoh", "listen", Array::from_iter(listen));
        }
        if self.host.is_some() || self.arm_host.is_some() && config.access.credentials.is_none() {
            set(rig, "access", "credentials", file(config, POLICY_HOST));
            hosts.push((POLICY_HOST, self.host));
        }
        if let Some(address) = self.arm_host {
            set(rig, "arm_host", "endpoint", format!("quic/{address}"));
            set(rig, "arm_host", "credentials", file(config, ARM_HOST));
            hosts.push((ARM_HOST, Some(address)));
            if let Some(table) = rig["arm_host"].as_table_like_mut() {
                table.remove("listen");
            }
        }
        hosts
    }

    /// Whoever is named gets that role in place of any other.
    fn enter_people(&self, config: &Config, people: &[&String], rig: &mut DocumentMut) {
        for (role, known, new) in [
            ("watch", &config.access.watch, &self.watch),
            ("stop", &config.access.stop, &self.stop),
            ("drive", &config.access.drive, &self.drive),
        ] {
            let others = known.iter().filter(|name| !people.contains(name));
            set(rig, "access", role, Array::from_iter(others.chain(new)));
        }
    }
}

/// The authority's key, where the rig and its folder agree on whether there is one yet. Any other
/// would make certificates that a host refuses, or replace those of another rig.
fn open_authority(config: &Config, folder: &Path) -> Result<(PathBuf, Authority)> {
    let key = folder.join(KEY_FILE);
    match (config.access.credentials.is_some(), key.exists()) {
        (true, false) => bail!(
            "{} is missing; put it back, or remove `credentials` from the rig to start afresh",
            key.display()
        ),
        (false, true) => bail!(
            "{} was made for another rig of this robot; copy its [access] table, or move that folder away",
            folder.display()
        ),
        _ => {}
    }
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    Ok((key.clone(), Authority::open(&key)?))
}

/// Where people are sent: to `tactus run` if they can reach it.
fn operators_endpoint(config: &Config) -> Option<String> {
    let arm_host = config.arm_host.iter().map(|host| &host.endpoint);
    (config.zenoh.listen.iter().flatten().chain(arm_host))
        .find(|endpoint| is_tls(endpoint))
        .cloned()
}

pub fn run(args: Args, output: &Output) -> Result<()> {
    let (config, people) = (Config::read(&args.config)?, args.people()?);
    ensure!(
        is_name(&config.robot),
        config.error("robot", "must be 1 to 64 letters, digits, `_` or `-`")
    );
    let path = args.config.canonicalize()?;
    let beside = std::path::absolute(&args.config)?.with_file_name("");

    let mut rig: DocumentMut = std::fs::read_to_string(&path)?.parse()?;
    let hosts = args.enter_hosts(&config, &mut rig);
    args.enter_people(&config, &people, &mut rig);
    let edited = Config::parse(&rig.to_string(), config.origin.clone())?;
    let endpoint = operators_endpoint(&edited)
        .context("the rig has no TLS endpoint yet; give --host or --arm-host")?;
    let (key, authority) = open_authority(&config, &beside.join(FOLDER).join(&config.robot))?;

    let (mut files, mut lines) = (serde_json::Map::new(), Vec::new());
    let mut issue =
        |name: &str, address: Option<SocketAddr>, endpoint, mode, advice: String| -> Result<()> {
            let tls = authority.issue(name, address.map(|address| address.ip()))?;
            let path = beside.join(file(&config, name));
            write(
                &path,
                &format!("{:#}\n", Credentials { endpoint, tls }.to_json()),
                mode,
            )?;
            lines.push(format!("{} {advice}", shell_word(&path)));
            files.insert(name.into(), path.display().to_string().into());
            Ok(())
        };
    for (name, address) in hosts {
        let advice = match name {
            ARM_HOST => "goes to the arm host, at the same path beside the rig",
            _ => "stays here, for `tactus run`",
        };
        // A service reads its file through the folder's group.
        issue(
            name,
            address,
            address.map(|address| format!("quic/{address}")),
            0o640,
            advice.into(),
        )?;
    }
    for name in &people {
        let advice = format!(
            "goes to {name}, for --credentials or any Zenoh client; it leads to {endpoint}"
        );
        issue(name, None, Some(endpoint.clone()), 0o600, advice)?;
    }
    write(
        &path,
        &rig.to_string(),
        path.metadata()?.permissions().mode(),
    )?;

    if operators_endpoint(&config).is_some_and(|old| old != endpoint) {
        lines.push(format!(
            "earlier files lead elsewhere; certify their names again, or add --connect {endpoint}"
        ));
    }
    lines.push(format!(
        "{} makes more of these; keep it safe",
        shell_word(&key)
    ));
    let next = match edited.arm_host {
        Some(_) => "copy it to the arm host, and restart both daemons",
        None => "restart the daemon",
    };
    lines.push(format!(
        "{} is up to date; {next}",
        shell_word(&args.config)
    ));
    let report = json!({"credentials": files, "authority": key.display().to_string()});
    output.result(&report, lines.join("\n"))
}
