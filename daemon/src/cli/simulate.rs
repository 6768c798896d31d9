//! `tactus eval` and `tactus demonstrate`: episodes on the simulator, in lock-step.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressIterator};
use tactus_drivers::sim::{Model, Task};
use tactus_models::{Backend, Bundle, CameraSpec, Threads};

use super::output::{Output, headline, shell_word};
use crate::config::Config;
use crate::control::budget::{Cadence, Pacing};
use crate::messages::Outcome;
use crate::onnx_runtime;
use crate::recording::{Header, Session};
use crate::rig::Rig;
use crate::runners::lockstep::{self, World};
use crate::runners::stepper::policy_header;

const EXPERT_RATE_HZ: f64 = 15.0;

#[derive(Clone, Copy, ValueEnum)]
enum Family {
    Recat,
    Memoact,
}

#[derive(clap::Args)]
pub struct PolicyChoice {
    /// A built-in policy [default: recat]
    #[arg(long)]
    policy: Option<Family>,

    /// A bundle's folder
    #[arg(long, value_name = "DIR", conflicts_with = "policy")]
    bundle: Option<PathBuf>,

    /// How plans fit between ticks [default: beat, if the bundle's horizon allows]
    #[arg(long)]
    cadence: Option<Cadence>,

    /// cpu, openvino, cuda or tensorrt
    #[arg(long, default_value_t)]
    backend: Backend,
}

#[derive(clap::Args)]
pub struct Trial {
    /// recall, count, timer, sequence or transfer
    #[arg(long, default_value_t)]
    pub task: Task,

    /// franka or rm65
    #[arg(long, default_value = "franka")]
    arm: Model,

    /// What the policy is to do [default: the task's own instruction]
    #[arg(long, value_name = "TEXT")]
    instruction: Option<String>,

    /// How many episodes to run
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    episodes: u32,

    /// The first episode's seed; each further one takes the next
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Switch {
    On,
    Off,
}

#[derive(clap::Args)]
pub struct EvalArgs {
    #[command(flatten)]
    policy: PolicyChoice,

    #[command(flatten)]
    trial: Trial,

    /// With `off`, memory is cleared on every tick
    #[arg(long, default_value = "on")]
    memory: Switch,

    /// Ticks from the start of a plan to the adoption of its chunk; with 0, time stands still for it
    #[arg(long, value_name = "TICKS", default_value_t = 1)]
    delay: u32,

    /// Let this share of the periods pass with no step, as a loop that skips late cycles would
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, value_parser = parse_share)]
    drop_steps: f64,

    /// End each episode sooner than the bundle's `max_steps`
    #[arg(long, value_name = "TICKS")]
    max_steps: Option<u32>,

    /// Record into this folder
    #[arg(long, value_name = "DIR")]
    record: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct DemonstrateArgs {
    #[command(flatten)]
    trial: Trial,

    /// Record into this folder
    #[arg(long, value_name = "DIR")]
    record: PathBuf,

    /// The size of the recorded images, which is what a policy will see
    #[arg(long, value_name = "WxH", default_value = "64x48", value_parser = parse_size)]
    image_size: [u32; 2],
}

fn parse_share(text: &str) -> Result<f64, &'static str> {
    (text
        .parse()
        .ok()
        .filter(|share| (0.0..=0.5).contains(share)))
    .ok_or("give 0 to 0.5, such as 0.05")
}

fn parse_size(text: &str) -> Result<[u32; 2], &'static str> {
    let side = |side: &str| side.parse().ok().filter(|side| (1..=1024).contains(side));
    (text
        .split_once('x')
        .and_then(|(width, height)| Some([side(width)?, side(height)?])))
    .ok_or("give width and height from 1 to 1024, such as 64x48")
}

impl PolicyChoice {
    /// The bundle, and the simulator's rig for it.
    pub fn open(&self, trial: &Trial) -> Result<(Bundle, Config)> {
        let built_in = |family| {
            let arm = if trial.arm == Model::Rm65 {
                "-rm65"
            } else {
                ""
            };
            Bundle::built_in(&format!("{family}-{}{arm}", trial.task))
        };
        let bundle = match (&self.bundle, self.policy) {
            (Some(folder), _) => Bundle::open(folder)?,
            (None, None | Some(Family::Recat)) => built_in("recat")?,
            (None, Some(Family::Memoact)) => built_in("memoact")?,
        };

        let mut config = trial.config()?.with_bundle(&bundle);
        config.policy.cadence = self.cadence;
        config.policy.backend = self.backend;
        Ok((bundle, config))
    }
}

impl Trial {
    fn config(&self) -> Result<Config> {
        if let Some(text) = &self.instruction {
            (self.task.check_instruction(text))
                .map_err(|problem| anyhow!("--instruction: {problem}"))?;
        }
        let mut config = Config::simulator(self.task, self.arm);
        config.policy.instruction.clone_from(&self.instruction);
        Ok(config)
    }

    /// Each episode's number, from 1, and its seed.
    pub fn episodes(&self) -> impl Iterator<Item = (u64, u64)> {
        (0..self.episodes.into()).map(|index| (index + 1, self.seed.wrapping_add(index)))
    }

    fn progress(&self) -> ProgressBar {
        ProgressBar::new(self.episodes.into())
    }
}

fn report(output: &Output, outcomes: &[Outcome], session: Option<&Session>) -> Result<()> {
    let failures = (outcomes
        .iter()
        .filter(|outcome| outcome.success != Some(true)))
    .map(headline);
    let folder = session.map(|session| format!("recorded in {}", shell_word(session.folder())));
    let text: String = failures
        .chain(folder)
        .map(|line| format!("\n{line}"))
        .collect();
    output.episodes(outcomes, &text)
}

pub fn eval(args: EvalArgs, output: &Output) -> Result<()> {
    let (bundle, config) = args.policy.open(&args.trial)?;
    let (manifest, rig) = (&bundle.manifest, Rig::new(config)?);
    rig.check_devices(manifest)?;
    let pacing = match (args.delay, rig.cadence(&manifest.timing)) {
        (0, _) if rig.config.policy.cadence == Some(Cadence::Wait) => {
            bail!("with --delay 0 there is no plan to wait for; leave --cadence out")
        }
        (0, _) => Pacing::AT_ONCE,
        (delay_ticks, cadence) => {
            let cadence = cadence?;
            (cadence.check_delay(&manifest.timing, delay_ticks))
                .map_err(|problem| anyhow!("--delay: {problem}"))?;
            Pacing {
                cadence,
                delay_ticks,
            }
        }
    };

    let runtime = onnx_runtime::load(rig.config.policy.backend)?;
    let mut policy = crate::verified::load(&runtime, &bundle, Threads::default())?;
    let session = args.record.as_deref().map(Session::open).transpose()?;
    let memory = args.memory == Switch::On;
    let header = policy_header(&rig, &bundle, &runtime, session.as_ref(), pacing, memory)?;
    let max_steps = args
        .max_steps
        .unwrap_or(u32::MAX)
        .min(manifest.timing.max_steps);

    let outcomes = (args.trial.episodes().progress_with(args.trial.progress()))
        .map(|(episode, seed)| {
            let header = header.for_episode(episode, seed);
            let world = World::new(&rig, &header)?.dropping(args.drop_steps);
            lockstep::evaluate(world, &mut policy, manifest, max_steps, session.as_ref())
        })
        .collect::<Result<Vec<_>>>()?;
    report(output, &outcomes, session.as_ref())
}

pub fn demonstrate(args: DemonstrateArgs, output: &Output) -> Result<()> {
    let rig = Rig::new(args.trial.config()?)?;
    let max_steps = (args.trial.task.time_limit_s() * EXPERT_RATE_HZ) as u32;
    let cameras = rig.config.cameras.iter().map(|(name, camera)| CameraSpec {
        name: name.clone(),
        source: camera.size,
        crop: [0, 0, camera.size[0], camera.size[1]],
        size: args.image_size,
    });
    let header = Header::new(&rig, EXPERT_RATE_HZ, &cameras.collect::<Vec<_>>());
    let session = Session::open(&args.record)?;

    let progress = args.trial.progress();
    let record = |&(episode, seed): &(u64, u64)| {
        let header = header.for_episode(episode, seed);
        let outcome = lockstep::demonstrate(World::new(&rig, &header)?, max_steps, &session);
        progress.inc(1);
        outcome
    };

    let episodes: Vec<_> = args.trial.episodes().collect();
    let share = episodes
        .len()
        .div_ceil(std::thread::available_parallelism()?.get());
    let outcomes = std::thread::scope(|scope| {
        let workers: Vec<_> = (episodes.chunks(share))
            .map(|part| scope.spawn(|| part.iter().map(record).collect::<Result<Vec<_>>>()))
            .collect();
        (workers
            .into_iter()
            .map(|worker| worker.join().expect("a panic aborts")))
        .collect::<Result<Vec<_>>>()
    })?;

    progress.finish_and_clear();
    report(output, &outcomes.concat(), Some(&session))
}
