//! What the end-to-end tests share: the built binary, and rigs in scratch folders.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(60);

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("tests/ is in the repository")
}

fn command() -> Command {
    let binary = std::env::var_os("TACTUS").map(PathBuf::from);
    Command::new(binary.unwrap_or_else(|| repository().join("target/release/tactus")))
}

pub struct Finished {
    pub code: Option<i32>,
    pub json: Value,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn ok(self) -> Value {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.json
    }

    /// Asserts a failure whose message holds all of `words`.
    #[track_caller]
    pub fn refused(self, words: &[&str]) -> Self {
        assert!(
            self.code.is_some_and(|code| code != 0),
            "{:?} {}",
            self.code,
            self.stderr
        );
        for word in words {
            assert!(
                self.stderr.contains(word),
                "no `{word}` in: {}",
                self.stderr
            );
        }
        self
    }
}

/// A scratch folder to run `tactus` in. Its daemon listens on a Unix socket there.
pub struct Lab {
    folder: TempDir,
    daemon: Option<Child>,
}

impl Default for Lab {
    fn default() -> Self {
        Self {
            folder: TempDir::new().expect("a scratch folder"),
            daemon: None,
        }
    }
}

impl Lab {
    pub const ENDPOINT: &str = "unixsock-stream/tactus.sock";

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = command();
        command
            .current_dir(self.folder.path())
            .env("TACTUS_CONNECT", Self::ENDPOINT);
        command.args(line.split_whitespace()).arg("--json");
        command
    }

    /// Runs `tactus LINE --json` to its end.
    pub fn tactus(&self, line: &str) -> Finished {
        let output = self
            .command(line)
            .output()
            .expect("build the release binary first");
        Finished {
            code: output.status.code(),
            json: serde_json::from_slice(&output.stdout).unwrap_or_default(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// Writes `rig.toml`: the example rig, after `edit`.
    pub fn write_rig(&self, edit: impl FnOnce(String) -> String) {
        let (example, endpoint) = (include_str!("../../deploy/sim.toml"), Self::ENDPOINT);
        let rig = edit(format!(
            "{example}\n[zenoh]\nlisten = [\"{endpoint}\"]\n[recording]\ndir = \"sessions\"\n"
        ));
        std::fs::write(self.path("rig.toml"), rig).expect("a writable folder");
    }

    /// Copies the demo bundle to `bundle`, and passes its manifest through `edit`.
    pub fn write_bundle(&self, edit: impl FnOnce(String) -> String) {
        let copy = || -> std::io::Result<()> {
            std::fs::create_dir_all(self.path("bundle"))?;
            for entry in repository().join("models/demo/recat-recall").read_dir()? {
                let entry = entry?;
                std::fs::copy(entry.path(), self.path("bundle").join(entry.file_name()))?;
            }
            let manifest = self.path("bundle/policy.toml");
            std::fs::write(&manifest, edit(std::fs::read_to_string(&manifest)?))
        };
        copy().expect("the demo bundle can be copied");
    }

    /// A lab whose daemon is idle, on the example rig with `extra` appended.
    pub fn running(extra: &str) -> Self {
        let mut lab = Self::default();
        lab.write_rig(|rig| rig + extra);
        lab.spawn("run --config rig.toml");
        lab
    }

    /// Starts a daemon, and waits until it answers.
    pub fn spawn(&mut self, line: &str) {
        self.daemon = Some(
            self.command(line)
                .stdout(Stdio::null())
                .spawn()
                .expect("the binary runs"),
        );
        self.wait_for(|_| true);
    }

    #[track_caller]
    pub fn wait_for(&self, mut wanted: impl FnMut(&Value) -> bool) -> Value {
        let began = Instant::now();
        loop {
            let status = self.tactus("status");
            if status.code == Some(0) && wanted(&status.json) {
                return status.json;
            }
            assert!(
                began.elapsed() < PATIENCE,
                "still {} {}",
                status.json,
                status.stderr
            );
            std::thread::sleep(Duration::from_millis(40));
        }
    }

    /// Waits for the running episode to end, and returns its outcome.
    #[track_caller]
    pub fn wait_for_end(&self) -> Value {
        self.wait_for(|status| status["state"] == "idle" || status["state"] == "fault")["last_episode"].clone()
    }

    #[track_caller]
    pub fn wait_for_tick(&self, tick: u64) {
        let status = self.wait_for(|status| {
            status["tick"].as_u64() >= Some(tick) || status["state"] != "running"
        });
        assert_eq!(status["state"], "running", "{status}");
    }

    pub fn signal(&self, signal: Signal) {
        let daemon = self.daemon.as_ref().expect("a daemon was started");
        kill_process(Pid::from_child(daemon), signal).expect("the daemon is there");
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        self.daemon
            .take()
            .expect("a daemon was started")
            .wait()
            .expect("it is our child")
    }

    /// Shuts the daemon down, which closes its recordings.
    #[track_caller]
    pub fn shut_down(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.wait_for_exit().success());
    }

    /// Replays an episode, and asserts that all of it is equal bit for bit.
    #[track_caller]
    pub fn assert_replays(&self, outcome: &Value) {
        let replay = self
            .tactus(&format!("replay {}", text(&outcome["recording"])))
            .ok();
        assert_eq!(replay["ticks"], outcome["ticks"]);
        assert_eq!(replay["tolerance"], 0.0);
        assert!(
            replay["first_divergence"].is_null() && replay["incomplete"].is_null(),
            "{replay}"
        );
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            daemon.kill().ok();
            daemon.wait().ok();
        }
    }
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is not text"))
}

#[track_caller]
pub fn count(value: &Value) -> u64 {
    value
        .as_u64()
        .unwrap_or_else(|| panic!("{value} is not a count"))
}
