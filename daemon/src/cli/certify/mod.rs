//! `tactus certify`: makes credentials for hosts and people, and enters them in the rig.

mod authority;

use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use toml_edit::{Array, DocumentMut, Value};

use self::authority::{Authority, KEY_FILE, write};
use super::output::{Output, shell_word};
use crate::bus::Credentials;
use crate::config::{Config, POLICY_HOST};
use crate::rig::{is_name, is_tls};

/// Beside the rig.
const FOLDER: &str = "access";
const ARM_HOST: &str = "arm-host";

#[derive(clap::Args)]
pub struct Args {
    /// The rig's TOML file. It is edited, and the credentials go into `access` beside it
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
        .filter(|address| !address.ip().is_unspecified())
        .ok_or("give the IP address at which the others reach that host")
}

fn set(rig: &mut DocumentMut, table: &str, key: &str, value: impl Into<Value>) {
    rig.entry(table).or_insert(toml_edit::table())[key] = toml_edit::value(value);
}

fn file(name: &str) -> String {
    format!("{FOLDER}/{name}.json")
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
        Ok(people)
    }

    /// Returns the hosts that need credentials, each with the address that it serves at.
    fn enter_hosts(
        &self,
        config: &Config,
        rig: &mut DocumentMut,
    ) -> Vec<(&'static str, Option<IpAddr>)> {
        let mut hosts = Vec::new();
        if let Some(address) = self.host {
            let local = config
                .zenoh
                .listen
                .iter()
                .flatten()
                .filter(|each| !is_tls(each));
            let listen = local.cloned().chain([format!("tls/{address}")]);
            set(rig, "zenoh", "listen", Array::from_iter(listen));
        }
        if self.host.is_some() || self.arm_host.is_some() && config.access.credentials.is_none() {
            set(rig, "access", "credentials", file(POLICY_HOST));
            hosts.push((POLICY_HOST, self.host.map(|address| address.ip())));
        }
        if let Some(address) = self.arm_host {
            set(rig, "arm_host", "endpoint", format!("tls/{address}"));
            set(rig, "arm_host", "credentials", file(ARM_HOST));
            hosts.push((ARM_HOST, Some(address.ip())));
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

pub fn run(args: Args, output: &Output) -> Result<()> {
    let (config, people) = (Config::read(&args.config)?, args.people()?);
    let path = args.config.canonicalize()?;
    let beside = std::path::absolute(&args.config)?.with_file_name("");

    let mut rig: DocumentMut = std::fs::read_to_string(&path)?.parse()?;
    let hosts = args.enter_hosts(&config, &mut rig);
    args.enter_people(&config, &people, &mut rig);
    let edited = Config::parse(&rig.to_string(), config.origin.clone())?;
    let endpoint = (edited.zenoh.listen.into_iter().flatten())
        .chain(edited.arm_host.map(|host| host.endpoint))
        .find(|endpoint| is_tls(endpoint))
        .context("the rig has no TLS endpoint yet; give --host or --arm-host")?;

    // A new authority's certificates would be refused by a host that trusts the old one.
    let key = beside.join(FOLDER).join(KEY_FILE);
    ensure!(
        config.access.credentials.is_none() || key.exists(),
        "{} is missing; put it back, or remove `credentials` from the rig to start afresh",
        key.display()
    );
    std::fs::create_dir_all(beside.join(FOLDER))
        .with_context(|| format!("cannot write to {}", beside.display()))?;
    let authority = Authority::open(&key)?;

    let (mut files, mut lines) = (serde_json::Map::new(), Vec::new());
    let holders = hosts
        .into_iter()
        .map(|(name, address)| (name, address, None));
    for (name, address, endpoint) in holders.chain(
        people
            .iter()
            .map(|name| (name.as_str(), None, Some(&endpoint))),
    ) {
        let credentials = Credentials {
            endpoint: endpoint.cloned(),
            tls: authority.issue(name, address)?,
        };
        // A service reads its file through the folder's group.
        let (path, mode) = (
            beside.join(file(name)),
            if endpoint.is_some() { 0o600 } else { 0o640 },
        );
        write(&path, &format!("{:#}\n", credentials.to_json()), mode)?;

        let advice = match name {
            POLICY_HOST => "stays here, for `tactus run`".into(),
            ARM_HOST => "goes to the arm host with the rig, for `tactus arm`".into(),
            name => format!("goes to {name}, for --credentials or any Zenoh client"),
        };
        lines.push(format!("{} {advice}", shell_word(&path)));
        files.insert(name.into(), path.display().to_string().into());
    }
    write(
        &path,
        &rig.to_string(),
        path.metadata()?.permissions().mode(),
    )?;

    lines.push(format!(
        "{} makes more of these; keep it safe",
        shell_word(&key)
    ));
    lines.push(format!(
        "{} is up to date; restart the daemons",
        shell_word(&args.config)
    ));
    let report = json!({"credentials": files, "authority": key.display().to_string()});
    output.result(&report, lines.join("\n"))
}
