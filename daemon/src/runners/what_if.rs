//! Recomputes an episode with something changed. It is open-loop: the observations stay those that
//! the recorded actions led to.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use tactus_models::{Bundle, Ledger, Manifest, Policy};

use super::recompute::{Plans, Recompute, policy_of};
use crate::control::Action;
use crate::control::budget::Pacing;
use crate::recording::{Flaw, Header, Playback, TickRecord};

#[derive(Default)]
pub struct Changes {
    pub seed: Option<u64>,
    pub instruction: Option<String>,
    pub memory: Option<Graft>,
    pub blank: Option<Blank>,
}

/// Just before a tick, memory is emptied, or becomes what another episode's was before one of its own.
pub struct Graft {
    pub at: u32,
    pub from: Option<(PathBuf, u32)>,
}

/// Black pictures, from these cameras or with none from all.
pub struct Blank {
    pub cameras: Vec<String>,
    pub ticks: RangeInclusive<u32>,
}

/// One joint's action on each tick, or NaN where there was none.
#[derive(Serialize)]
pub struct Course {
    pub name: String,
    pub unit: String,
    pub largest_change: f64,
    pub at_tick: u32,
    #[serde(skip)]
    pub recorded: Vec<f64>,
    #[serde(skip)]
    pub changed: Vec<f64>,
}

#[derive(Serialize)]
pub struct WhatIf {
    pub open_loop: bool,
    pub ticks: u32,
    /// The first tick on which an action differs by more than `tolerance`.
    pub first_change: Option<u32>,
    pub tolerance: f64,
    pub joints: Vec<Course>,
    /// Why it ends before the episode did.
    pub incomplete: Option<String>,
    pub damaged: bool,
}

impl Course {
    /// By tick; 0 where either has no action.
    pub fn gaps(&self) -> impl Iterator<Item = f64> {
        (self.recorded.iter().zip(&self.changed))
            .map(|(recorded, changed)| (recorded - changed).abs().max(0.0))
    }
}

/// How a bundle, perhaps another, is to run on a recording.
struct Fit {
    header: Header,
    plans: Plans,
    /// For each of the bundle's cameras, its place in the recording.
    cameras: Vec<usize>,
}

impl Fit {
    fn new(recorded: &Header, bundle: &Bundle) -> Result<Self> {
        let (policy, manifest) = (policy_of(recorded)?, &bundle.manifest);
        let timing = &manifest.timing;
        ensure!(
            timing.rate_hz == recorded.rate_hz,
            "the bundle runs at {} Hz, and the recording is at {}",
            timing.rate_hz,
            recorded.rate_hz
        );
        let cameras = manifest.cameras.iter().map(|camera| {
            (recorded.cameras.iter().position(|theirs| theirs == camera)).with_context(|| {
                format!(
                    "the bundle reads `{}` with the crop {:?} of {:?} at {:?}, and the recording has no such pictures",
                    camera.name, camera.crop, camera.source, camera.size
                )
            })
        });

        let alike = policy.hash == bundle.hash || policy.timing == Some(*timing);
        let Pacing {
            cadence,
            delay_ticks,
        } = policy.pacing;
        if !alike && policy.pacing != Pacing::AT_ONCE {
            (cadence.check_delay(timing, delay_ticks))
                .map_err(|problem| anyhow!("in the recording, {problem}"))?;
        }
        Ok(Self {
            // No arm follows these actions, as in a dry run.
            header: Header {
                dry_run: true,
                ..recorded.clone()
            },
            plans: if alike {
                Plans::Recomputed
            } else {
                Plans::Prompt
            },
            cameras: cameras.collect::<Result<_>>()?,
        })
    }

    fn show(&self, tick: &mut TickRecord) {
        let pictures = &mut tick.observation.pictures;
        *pictures = self
            .cameras
            .iter()
            .map(|&place| pictures[place].clone())
            .collect();
    }
}

/// What the policy remembers of an episode just before a tick.
fn memory_of(
    file: &Path,
    before: u32,
    bundle: &Bundle,
    policy: &mut Policy,
) -> Result<(Vec<f32>, Ledger)> {
    let mut playback = Playback::open(file)?;
    let fit = Fit::new(playback.header(), bundle)?;
    let mut recompute = Recompute::begin(policy, &bundle.manifest, &fit.header, fit.plans)?;
    for mut tick in playback.by_ref().take(before as usize) {
        fit.show(&mut tick);
        recompute.tick(&tick)?;
        recompute.fault.take().map_or(Ok(()), Err)?;
    }
    playback.check_reached(before)?;
    Ok((policy.observer.snapshot(0)?, policy.observer.ledger()))
}

/// The joints that both policies command, with each one's place in the recorded and the new actions.
fn courses(header: &Header, manifest: &Manifest) -> Result<(Vec<Course>, Vec<[usize; 2]>)> {
    let action = &manifest.action;
    let shared =
        (action.names.iter().zip(&action.units).enumerate()).filter_map(|(ours, (name, unit))| {
            let theirs = header
                .action_names
                .iter()
                .position(|theirs| theirs == name)?;
            let course = Course {
                name: name.clone(),
                unit: unit.clone(),
                largest_change: 0.0,
                at_tick: 0,
                recorded: Vec::new(),
                changed: Vec::new(),
            };
            Some((course, [theirs, ours]))
        });
    let (courses, places): (Vec<_>, _) = shared.unzip();
    ensure!(
        !courses.is_empty(),
        "the bundle commands none of the joints that the recording's did"
    );
    Ok((courses, places))
}

impl Blank {
    fn check(&self, header: &Header) -> Result<()> {
        let names: Vec<_> = header
            .cameras
            .iter()
            .map(|camera| camera.name.as_str())
            .collect();
        self.cameras.iter().try_for_each(|camera| {
            ensure!(
                names.contains(&camera.as_str()),
                "the recording has no camera `{camera}`; there is {}",
                names.join(", ")
            );
            Ok(())
        })
    }

    fn apply(&self, header: &Header, tick: &mut TickRecord) {
        for (camera, picture) in header.cameras.iter().zip(&mut tick.observation.pictures) {
            if self.ticks.contains(&tick.tick)
                && (self.cameras.is_empty() || self.cameras.contains(&camera.name))
            {
                picture.rgb.fill(0);
            }
        }
    }
}

pub fn what_if(
    playback: &mut Playback,
    (bundle, policy): (&Bundle, &mut Policy),
    changes: &Changes,
    tolerance: f64,
) -> Result<WhatIf> {
    let mut fit = Fit::new(playback.header(), bundle)?;
    fit.header.seed = changes.seed.unwrap_or(fit.header.seed);
    fit.header.instruction = changes.instruction.clone().or(fit.header.instruction);
    changes
        .blank
        .iter()
        .try_for_each(|blank| blank.check(&fit.header))?;
    let (mut joints, places) = courses(&fit.header, &bundle.manifest)?;

    let donor = changes
        .memory
        .iter()
        .flat_map(|graft| &graft.from)
        .map(|(file, before)| {
            memory_of(file, *before, bundle, policy)
                .with_context(|| format!("cannot take memory from {}", file.display()))
        });
    let donor = donor.last().transpose()?;

    let mut recompute = Recompute::begin(policy, &bundle.manifest, &fit.header, fit.plans)?;
    let (mut first_change, mut ended, mut ticks) = (None, None, 0);
    for mut tick in playback.by_ref() {
        if changes
            .memory
            .as_ref()
            .is_some_and(|graft| graft.at == tick.tick)
        {
            let observer = &mut recompute.policy.observer;
            observer.reset();
            if let Some((snapshot, ledger)) = donor.as_ref().filter(|(_, ledger)| ledger.steps > 0)
            {
                observer.restore(snapshot, ledger)?;
            }
        }
        changes
            .blank
            .iter()
            .for_each(|blank| blank.apply(&fit.header, &mut tick));
        fit.show(&mut tick);
        recompute.follow_merges(&tick.response);

        let response = match (recompute.tick(&tick), recompute.fault.take()) {
            (Ok(response), None) => response,
            (Err(end), _) | (_, Some(end)) => {
                ended = Some(format!(
                    "at tick {} the episode would have ended: {}",
                    tick.tick,
                    end.reason()
                ));
                break;
            }
        };
        let value = |action: &Option<Action>, place| {
            action.as_ref().map_or(f64::NAN, |action| action[place])
        };
        for (joint, &[theirs, ours]) in joints.iter_mut().zip(&places) {
            let (recorded, changed) = (
                value(&tick.response.proposed, theirs),
                value(&response.proposed, ours),
            );
            let gap = (recorded - changed).abs();
            if gap > joint.largest_change {
                (joint.largest_change, joint.at_tick) = (gap, tick.tick);
            }
            first_change = first_change.or((gap > tolerance).then_some(tick.tick));
            joint.recorded.push(recorded);
            joint.changed.push(changed);
        }
        ticks += 1;
    }

    let begins = changes
        .memory
        .iter()
        .map(|graft| graft.at)
        .chain(changes.blank.iter().map(|blank| *blank.ticks.start()));
    if let Some(tick) = begins.max().filter(|_| ended.is_none()) {
        playback.check_reached(tick.saturating_add(1))?;
    }
    Ok(WhatIf {
        open_loop: true,
        ticks,
        first_change,
        tolerance,
        joints,
        incomplete: ended.or(playback.flaw().map(Flaw::to_string)),
        damaged: playback.flaw().is_some_and(Flaw::is_damage),
    })
}
