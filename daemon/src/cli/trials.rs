//! `tactus trials`: walks an operator through a plan, one key at a time.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;

use super::keyboard::Keyboard;
use super::operate::is_at;
use super::output::{Output, live_line, plain, progress, shell_word};
use super::run::interrupted;
use super::target::Target;
use crate::bus::{Client, Refused};
use crate::control::supervisor::State;
use crate::messages::{Command, Heartbeat, HomeOptions, LabelOptions, Status, Verdict};
use crate::recording::Synopsis;
use crate::report::{self, Report};
use crate::rig::HOME;
use crate::trials::{Bundles, MAX_STAGES, Next, Plan, Trial};

const STAGE_KEYS: &[u8; MAX_STAGES] = b"123456789ABCDEFGHIJK";
const REDRAW: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// The plan's TOML file
    plan: PathBuf,

    #[command(flatten)]
    target: Target,
}

struct Bench<'a> {
    plan: &'a Plan,
    client: &'a Client,
    keys: Keyboard,
    line: ProgressBar,
    bundles: Bundles,
    /// The trial that was announced last, and whether the arm has been homed for it.
    announced: Option<(u32, bool)>,
}

fn state_line(status: &Status) -> String {
    plain(&match (status.state, &status.reason) {
        (State::Running, trouble) => format!(
            "running {:5.1} s  tick {}  {:.1} ms  plan {:.1} ms  {}",
            f64::from(status.tick) / status.rate_hz,
            status.tick,
            status.tick_ms,
            status.plan_ms,
            trouble
                .as_deref()
                .or(status.stage.as_deref())
                .unwrap_or_default()
        ),
        (state, Some(reason)) => format!("{state} ({reason})"),
        (state, None) => state.to_string(),
    })
}

impl Bench<'_> {
    fn say(&self, text: &str) {
        self.line.suspend(|| progress(text));
    }

    /// The operator can mend what is refused, so that is only shown.
    fn unless_refused<T>(&self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.is::<Refused>() => {
                self.say(&format!("  {error}"));
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    /// Shows the daemon's state until one of these keys is pressed.
    async fn ask(&mut self, prompt: &str, keys: &str) -> Result<char> {
        self.keys.forget();
        self.say(&format!("  {prompt}"));
        loop {
            self.line
                .set_message(state_line(&self.client.status().await?));
            match tokio::time::timeout(REDRAW, self.keys.key())
                .await
                .ok()
                .transpose()?
            {
                Some(key) if keys.contains(key) => return Ok(key),
                Some(' ') => drop(self.client.stop().await?),
                _ => {}
            }
        }
    }

    /// Sends any command, and waits until the robot is at rest. Any key stops it, but the one that
    /// began the motion: that may still be held down.
    async fn carry_out(&mut self, order: Option<(Command, char)>) -> Result<Option<Status>> {
        let (client, line, keys) = (self.client, &self.line, &mut self.keys);
        let (command, own_key) = order.unzip();
        let beating = command.as_ref().and_then(Command::heartbeat);
        let work = async {
            let since = match command {
                Some(command) => client.send(command).await?,
                None => client.status().await?,
            };
            let show =
                |status: &Status| line.set_message(format!("{}  [space] stop", state_line(status)));
            client.settle(since, show).await
        };
        let stop_key = async { while keys.key().await.is_ok_and(|key| Some(key) == own_key) {} };

        let result = tokio::select! {
            status = work => status,
            () = stop_key => client.stop().await,
            Some(()) = async { client.beat(beating?).await } => unreachable!("it beats for ever"),
        };
        self.unless_refused(result)
    }

    async fn save(
        &mut self,
        episode: &Synopsis,
        label: Verdict,
        stage: Option<String>,
        note: Option<String>,
    ) -> Result<()> {
        let saved = [Some(label.to_string()), stage.clone(), note.clone()];
        let recording = Some(episode.recording.clone());
        let sent = self
            .client
            .send(Command::Label(LabelOptions {
                label,
                stage,
                note,
                recording,
            }))
            .await;
        if self.unless_refused(sent)?.is_some() {
            let parts: Vec<_> = saved
                .into_iter()
                .flatten()
                .filter(|part| !part.is_empty())
                .collect();
            self.say(&format!("  saved: {}", parts.join(", ")));
        }
        Ok(())
    }

    /// Says whether to go on.
    async fn label(&mut self, episode: &Synopsis) -> Result<bool> {
        let number = episode.trial.as_ref().map_or(0, |trial| trial.number);
        let kind = if episode.fault {
            " in a runtime fault"
        } else {
            ""
        };
        self.say(&format!(
            "  trial {number} ended{kind} after {:.1} s: {}",
            episode.duration_s, episode.reason
        ));

        let stages: Vec<_> = STAGE_KEYS
            .iter()
            .map(|key| char::from(*key))
            .zip(&episode.stages)
            .collect();
        let mut prompt =
            "[y] success  [f] failure  [v] void, and run it again  [q] quit".to_owned();
        if !stages.is_empty() {
            prompt += "\n  or a failure that reached:";
            prompt.extend(
                stages
                    .iter()
                    .map(|(key, stage)| format!("  [{key}] {stage}")),
            );
        }
        let keys: String = "yfvq"
            .chars()
            .chain(stages.iter().map(|(key, _)| *key))
            .collect();

        let (label, stage) = match self.ask(&prompt, &keys).await? {
            'q' => return Ok(false),
            'y' => (Verdict::Success, stages.last()),
            'v' => (Verdict::Void, None),
            key => (Verdict::Failure, stages.iter().find(|(own, _)| *own == key)),
        };
        let stage = stage.map_or(String::new(), |(_, stage)| (*stage).clone());
        self.save(episode, label, Some(stage), None)
            .await
            .and(Ok(true))
    }

    async fn note(&mut self, episode: &Synopsis) -> Result<()> {
        self.line.finish_and_clear();
        let note = self
            .keys
            .line(|| progress("  type the note, then Enter:"))
            .await?;
        self.line = live_line();
        match episode.labels.last().filter(|_| !note.is_empty()) {
            Some(last) => self.save(episode, last.label, None, Some(note)).await,
            None => Ok(()),
        }
    }

    fn announce(&self, trial: &Trial<'_>, episodes: &[Synopsis]) {
        let tally = self
            .plan
            .tally(episodes)
            .into_iter()
            .map(|(name, successes, trials)| format!("{name} {successes}/{trials}"));
        let start = trial
            .start
            .map_or(String::new(), |start| format!(", start {}", start.name));
        self.say(&format!(
            "\nTrial {} of {}: policy {}{start}  (so far {})",
            trial.number,
            self.plan.trials(),
            trial.policy.name,
            tally.collect::<Vec<_>>().join(", ")
        ));
    }

    /// The key that takes a trial one step further, and what it says.
    async fn offer(
        &mut self,
        trial: &Trial<'_>,
        episodes: &[Synopsis],
    ) -> Result<(&'static str, &'static str)> {
        if self
            .announced
            .is_none_or(|(number, _)| number != trial.number)
        {
            self.announce(trial, episodes);
            self.announced = Some((trial.number, false));
        }
        let status = self.client.status().await?;
        if status.state == State::Fault {
            self.say(&format!("  {}", state_line(&status)));
            self.announced = Some((trial.number, false));
            return Ok(("r", "[r] recover  "));
        }

        self.line.set_message("loading the bundle");
        self.bundles
            .prepare(self.client, (self.plan, trial), episodes)
            .await?;
        if self.announced != Some((trial.number, true)) && !status.dry_run {
            return Ok(("h", "[h] home  "));
        }
        let setup = trial.start.and_then(|start| start.setup.as_ref());
        self.say(
            &setup.map_or("  Set the scene, and step back.".into(), |setup| {
                format!("  Set the scene: {setup}")
            }),
        );
        Ok(("sh", "[s] start  [h] home  "))
    }

    /// Asks for one key, and acts on it. Says whether to go on.
    async fn step(&mut self) -> Result<bool> {
        // After a crash, the last motion may not have ended yet, or its bundle may still be loading.
        self.keys.forget();
        if self
            .carry_out(None)
            .await?
            .is_some_and(|status| status.loading.is_some())
        {
            tokio::time::sleep(REDRAW).await;
            return Ok(true);
        }

        let episodes = self.client.episodes_of(&self.plan.name).await?;
        let trial = match self.plan.next(&episodes)? {
            Next::Label(episode) => return self.label(episode).await,
            Next::Run(trial) => Some(trial),
            Next::Report => None,
        };
        let (keys, prompt) = match &trial {
            Some(trial) => self.offer(trial, &episodes).await?,
            None => ("", "All trials are done.  "),
        };
        let last = episodes.iter().rfind(|episode| episode.trial.is_some());
        let (more_keys, more) = last.map_or(("", ""), |_| {
            ("nl", "[n] note on the last  [l] relabel it  ")
        });

        let key = self
            .ask(
                &format!("{prompt}{more}[q] quit"),
                &format!("{keys}{more_keys}q"),
            )
            .await?;
        let seen = self.client.seen_at(self.keys.pressed_at).await?;
        match (key, trial, last) {
            ('n', _, Some(last)) => self.note(last).await?,
            ('l', _, Some(last)) => return self.label(last).await,
            ('r', ..) => drop(self.carry_out(Some((Command::Recover, key))).await?),
            ('h', Some(trial), _) => {
                let home = Command::Home(HomeOptions {
                    heartbeat: Some(Heartbeat::promise()),
                    seen: Some(seen),
                    pose: None,
                });
                let status = self.carry_out(Some((home, key))).await?;
                self.announced = Some((
                    trial.number,
                    status.is_some_and(|status| is_at(&status, HOME)),
                ));
            }
            ('s', Some(trial), _) => {
                let start = Command::Start(self.bundles.start(&trial, Heartbeat::promise(), seen));
                if self.carry_out(Some((start, key))).await?.is_some() {
                    self.announced = None;
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    async fn run(&mut self) -> Result<()> {
        while self.step().await? {}
        Ok(())
    }
}

pub async fn run(args: Args, output: &Output) -> Result<()> {
    let plan = Plan::read(&args.plan)?;
    let interrupted = interrupted()?;
    let (keys, (client, _)) = (Keyboard::open()?, args.target.choose().await?);
    let mut bench = Bench {
        plan: &plan,
        client: &client,
        keys,
        line: live_line(),
        bundles: Bundles::default(),
        announced: None,
    };

    let result = tokio::select! {
        result = bench.run() => result,
        () = interrupted => client.stop().await.map(drop),
    };
    bench.line.finish_and_clear();
    drop(bench);
    result
        .inspect_err(|_| progress("Every saved label is kept. Run the same command to go on."))?;

    let mut episodes = client.episodes_of(&plan.name).await?;
    let folder = episodes
        .first()
        .and_then(|episode| Some(shell_word(episode.recording.parent()?)));
    if !output.is_json() {
        for episode in &mut episodes {
            episode.recording = episode.recording.file_name().unwrap_or_default().into();
        }
    }
    let report = Report::new(episodes, Vec::new());
    let advice = folder.map_or(String::new(), |folder| {
        format!(
            "\n\nFor a page with plots and frames:\n  tactus report {folder} --html report.html"
        )
    });
    output.result(&report, format!("\n{}{advice}", report::text(&report)))
}
