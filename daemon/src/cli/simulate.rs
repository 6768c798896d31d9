//! `tactus eval` and `tactus demonstrate`: episodes on the simulator, in lock-step.

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressIterator};
use tactus_drivers::sim::Task;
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
const EXPERT_MAX_STEPS: u32 = 450;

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
    /// The simulator's task
    #[arg(long, default_value_t)]
    pub task: Task,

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

    /// Ticks from the start of a plan to the adoption of its chunk
    #[arg(long, value_name = "TICKS", default_value_t = 1)]
    delay: u32,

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
        let task = trial.task;
        let bundle = match (&self.bundle, self.policy) {
            (Some(folder), _) => Bundle::open(folder)?,
            (None, None | Some(Family::Recat)) => Bundle::built_in(&format!("recat-{task}"))?,
            (None, Some(Family::Memoact)) => Bundle::built_in(&format!("memoact-{task}"))?,
        };

        let mut config = Config::simulator_for(task, &bundle);
        config.policy.cadence = self.cadence;
        config.policy.backend = self.backend;
        config.policy.instruction.clone_from(&trial.instruction);
        Ok((bundle, config))
    }
}

impl Trial {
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
    rig.check_bundle(manifest)?;
    let pacing = Pacing {
        cadence: rig.cadence(&manifest.timing)?,
        delay_ticks: args.delay,
    };
    (pacing.cadence.check_delay(&manifest.timing, args.delay))
        .map_err(|problem| anyhow::anyhow!("--delay: {problem}"))?;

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
            let world = World::new(&rig, &header)?;
            lockstep::evaluate(world, &mut policy, manifest, max_steps, session.as_ref())
        })
        .collect::<Result<Vec<_>>>()?;
    report(output, &outcomes, session.as_ref())
}

pub fn demonstrate(args: DemonstrateArgs, output: &Output) -> Result<()> {
    let mut config = Config::simulator(args.trial.task);
    config
        .policy
        .instruction
        .clone_from(&args.trial.instruction);
    let rig = Rig::new(config)?;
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
        let outcome = lockstep::demonstrate(World::new(&rig, &header)?, EXPERT_MAX_STEPS, &session);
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
