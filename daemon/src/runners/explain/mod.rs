//! Which earlier moments a plan depended on: masks spans of its history, and plans again with the
//! same noise.

mod history;
mod masker;
mod ranking;

use std::ops::Range;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use serde::Serialize;
use tactus_models::{Bundle, Coverage, Merge, Policy, Runtime, Threads};

use self::history::History;
pub use self::masker::PRESENT_S;
use self::masker::{Effect, Masker};
use super::recompute::policy_of;
use crate::recording::Playback;
use crate::verified;

/// Each core gets its own copy of a policy, as long as all copies together are this small.
const COPIES_BYTES: u64 = 256 << 20;
const MAX_CORES: usize = 16;

/// What masking some ticks does to the plan.
#[derive(Serialize)]
pub struct Moment {
    pub ticks: [u32; 2],
    /// Against the first span's, which is 1.
    pub score: f64,
    /// The joint that changes most for its scale, and its largest change.
    pub joint: String,
    pub change: f64,
    pub unit: String,
}

#[derive(Serialize)]
pub struct Tried {
    pub ticks: [u32; 2],
    /// Of the plan's change, in normalised units.
    pub size: f64,
}

#[derive(Serialize)]
pub struct Merged {
    pub tick: u32,
    pub memory: String,
    #[serde(flatten)]
    pub merge: Merge,
}

#[derive(Serialize)]
pub struct Explanation {
    pub open_loop: bool,
    pub plan_tick: u32,
    /// The last tick that could be masked.
    pub masked_up_to: Option<u32>,
    pub tried: Vec<Tried>,
    /// They do not overlap.
    pub ranking: Vec<Moment>,
    /// Just after the plan's tick.
    pub banks: Vec<Coverage>,
    pub merges: Vec<Merged>,
}

/// The effect of each span, in their order. Every policy takes the next that is left.
fn try_all(
    masker: &Masker<'_>,
    policies: &mut [Policy],
    spans: &[Range<usize>],
    progress: impl Fn(usize) + Sync,
) -> Result<Vec<Effect>> {
    let next = AtomicUsize::new(0);
    let work = |policy: &mut Policy| -> Result<Vec<_>> {
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|place| *place < spans.len())
            .map(|place| {
                let effect = masker.effect(policy, &spans[place])?;
                progress(spans.len());
                Ok((place, effect))
            })
            .collect()
    };
    let shares = side_by_side(policies, work)?;

    let mut effects: Vec<_> = shares.into_iter().flatten().collect();
    effects.sort_by_key(|(place, _)| *place);
    Ok(effects.into_iter().map(|(_, effect)| effect).collect())
}

fn side_by_side<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items
            .into_iter()
            .map(|item| scope.spawn(|| work(item)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    })
}

/// Memory's steps follow one another, and a small one gains nothing from threads of its own.
fn load_copies(
    runtime: &Runtime,
    bundle: &Bundle,
    instruction: Option<&str>,
) -> Result<Vec<Policy>> {
    let cores = std::thread::available_parallelism()?.get().min(MAX_CORES);
    let copies = match runtime.backend().is_gpu() {
        true => 1,
        false => ((COPIES_BYTES / bundle.bytes().max(1)) as usize).clamp(1, cores),
    };
    let each = (copies > 1).then_some(cores / copies);
    side_by_side(0..copies, |_| {
        let mut policy = verified::load(
            runtime,
            bundle,
            Threads {
                tick: each,
                planner: each,
            },
        )?;
        policy.observer.begin(instruction)?;
        Ok(policy)
    })
}

/// Explains the latest plan that was made at or before `tick`. After each span, `progress` is told
/// how many there are.
pub fn explain(
    playback: &mut Playback,
    (runtime, bundle): (&Runtime, &Bundle),
    tick: u32,
    cells: usize,
    progress: impl Fn(usize) + Sync,
) -> Result<Explanation> {
    let (manifest, header) = (&bundle.manifest, playback.header());
    ensure!(
        policy_of(header)?.memory,
        "this episode ran with memory off, so a plan depended on its own tick alone"
    );
    let mut policies = load_copies(runtime, bundle, header.instruction.as_deref())?;
    let history = History::gather(playback, manifest, &mut policies[0], tick)?;
    let masker = Masker::new(history, &mut policies[0], manifest, cells)?;
    let (banks, cells) = (policies[0].observer.ledger().banks, masker.cells());

    let spans = ranking::spans(cells);
    let effects = try_all(&masker, &mut policies, &spans, progress)?;
    let sizes: Vec<_> = spans
        .into_iter()
        .zip(effects.iter().map(|effect| effect.size))
        .collect();
    let tried = sizes
        .iter()
        .map(|(span, size)| Tried {
            ticks: masker.ticks(span),
            size: *size,
        })
        .collect();

    let (ranked, scores): (Vec<_>, Vec<_>) = ranking::rank(sizes, cells).into_iter().unzip();
    let effects = try_all(&masker, &mut policies, &ranked, |_| ())?;
    let moments =
        (ranked.iter().zip(&scores).zip(effects)).map(|((span, score), Effect { changes, .. })| {
            let action = &manifest.action;
            let scaled = |joint: &usize| (changes[*joint] / action.scale[*joint]).abs();
            let joint = (0..changes.len())
                .max_by(|a, b| scaled(a).total_cmp(&scaled(b)))
                .unwrap_or(0);
            Moment {
                ticks: masker.ticks(span),
                score: score / scores[0],
                joint: action.names[joint].clone(),
                change: changes[joint],
                unit: action.units[joint].clone(),
            }
        });

    Ok(Explanation {
        ranking: moments.collect(),
        open_loop: true,
        plan_tick: masker.history.plan.tick,
        masked_up_to: (cells > 0).then(|| masker.ticks(&(0..cells))[1]),
        tried,
        banks,
        merges: masker.history.merges,
    })
}
