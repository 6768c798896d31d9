//! The statistics of recorded episodes, by policy.

mod gather;
mod page;
mod table;
mod text;

pub use page::html;
pub use table::csv;
pub use text::text;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;

use serde::Serialize;

use crate::recording::{Standing, Synopsis, path_as_text};
use crate::statistics::{median, paired_p, wilson95};
use crate::timings::Summary;

/// A difference that chance gives at least this often is within noise.
const NOISE_FROM_P: f64 = 0.05;
/// With more policies than this, each is compared only with the first.
const ALL_PAIRS_UP_TO: usize = 6;

/// `trials` is the sum of the successes, the failures and the faults.
#[derive(Serialize)]
pub struct Score {
    pub trials: usize,
    pub successes: usize,
    pub wilson95: [f64; 2],
    pub failures: usize,
    pub faults: usize,
    pub void: usize,
    /// Those of the void episodes that a fault ended.
    pub void_faults: usize,
    pub unlabelled: usize,
}

#[derive(Serialize)]
pub struct Spread {
    pub median: f64,
    pub least: f64,
    pub most: f64,
}

/// Of the episodes that count.
#[derive(Serialize)]
pub struct Policy {
    pub name: String,
    pub bundle_hash: Option<String>,
    #[serde(flatten)]
    pub score: Score,
    /// Each stage in order, with the trials that got at least that far.
    pub funnel: Vec<(String, usize)>,
    /// The trials that did not succeed, by the last stage that they reached.
    pub ended_at: BTreeMap<String, usize>,
    pub duration_s: Option<Spread>,
    pub success_duration_s: Option<Spread>,
    pub sparc: Option<Spread>,
    /// The median episode's p50, and the worst episode's p99 and worst.
    pub lateness: Summary,
    pub tick: Summary,
    pub plan: Summary,
    /// Places among the report's episodes, counted or not.
    #[serde(skip)]
    members: Vec<usize>,
}

#[derive(Serialize)]
pub struct Comparison {
    pub policies: [String; 2],
    pub pairs: usize,
    /// Pairs in which the one succeeded and the other did not.
    pub only: [usize; 2],
    pub pairs_with_a_fault: usize,
    pub p: f64,
    pub within_noise: bool,
}

#[derive(Serialize)]
pub struct Unreadable {
    #[serde(serialize_with = "path_as_text")]
    pub recording: PathBuf,
    pub error: String,
}

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub score: Score,
    pub policies: Vec<Policy>,
    pub comparisons: Vec<Comparison>,
    pub episodes: Vec<Synopsis>,
    pub unreadable: Vec<Unreadable>,
    /// What is odd about the files.
    pub remarks: Vec<String>,
}

impl Score {
    fn of<'a>(episodes: impl Iterator<Item = &'a Synopsis> + Clone) -> Self {
        let with = |result| {
            episodes
                .clone()
                .filter(move |episode| episode.result == result)
        };
        let [successes, failures, faults] = [Standing::Success, Standing::Failure, Standing::Fault]
            .map(|result| with(result).count());
        let trials = successes + failures + faults;
        Self {
            trials,
            successes,
            wilson95: wilson95(successes, trials),
            failures,
            faults,
            void: with(Standing::Void).count(),
            void_faults: with(Standing::Void).filter(|episode| episode.fault).count(),
            unlabelled: with(Standing::Unlabelled).count(),
        }
    }
}

impl Spread {
    fn of(values: impl Iterator<Item = f64> + Clone) -> Option<Self> {
        Some(Self {
            least: values.clone().reduce(f64::min)?,
            most: values.clone().reduce(f64::max)?,
            median: median(values)?,
        })
    }
}

fn tails(episodes: &[&Synopsis], pick: fn(&Synopsis) -> Summary) -> Summary {
    let all = || {
        episodes
            .iter()
            .map(|episode| pick(episode))
            .filter(|times| times.worst_ms > 0.0)
    };
    Summary {
        p50_ms: median(all().map(|times| times.p50_ms)).unwrap_or(0.0),
        p99_ms: all().map(|times| times.p99_ms).fold(0.0, f64::max),
        worst_ms: all().map(|times| times.worst_ms).fold(0.0, f64::max),
    }
}

impl Policy {
    fn new(name: String, members: Vec<usize>, episodes: &[Synopsis]) -> Self {
        let own = members.iter().map(|&place| &episodes[place]);
        let counted: Vec<_> = own
            .clone()
            .filter(|episode| episode.result.is_counted())
            .collect();
        let (won, lost): (Vec<&Synopsis>, Vec<_>) = counted
            .iter()
            .partition(|episode| episode.result == Standing::Success);

        let newest = &episodes[members[members.len() - 1]];
        let funnel = newest.stages.iter().enumerate().map(|(place, stage)| {
            let there_or_later = &newest.stages[place..];
            let got_there = lost
                .iter()
                .filter_map(|episode| episode.stage.as_ref())
                .filter(|last| there_or_later.contains(last));
            (stage.clone(), won.len() + got_there.count())
        });
        let mut ended_at = BTreeMap::new();
        for stage in lost.iter().filter_map(|episode| episode.stage.clone()) {
            *ended_at.entry(stage).or_default() += 1;
        }

        Self {
            name,
            bundle_hash: newest.bundle_hash.clone(),
            score: Score::of(own),
            funnel: funnel.collect(),
            ended_at,
            duration_s: Spread::of(counted.iter().map(|episode| episode.duration_s)),
            success_duration_s: Spread::of(won.iter().map(|episode| episode.duration_s)),
            sparc: Spread::of(counted.iter().filter_map(|episode| episode.sparc)),
            lateness: tails(&counted, |episode| episode.lateness),
            tick: tails(&counted, |episode| episode.tick),
            plan: tails(&counted, |episode| episode.plan),
            members,
        }
    }

    fn counted<'a>(&'a self, episodes: &'a [Synopsis]) -> impl Iterator<Item = &'a Synopsis> {
        (self.members.iter().map(|&place| &episodes[place]))
            .filter(|episode| episode.result.is_counted())
    }
}

/// Episodes belong together if they ran the same bundle under the same name, on the same task with
/// the same stages.
fn by_policy(episodes: &[Synopsis]) -> Vec<Policy> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (place, episode) in episodes.iter().enumerate() {
        let key = (
            &episode.task,
            &episode.policy,
            &episode.bundle_hash,
            &episode.stages,
        );
        groups.entry(key).or_default().push(place);
    }
    let tasks: HashSet<_> = groups.keys().map(|(task, ..)| *task).collect();
    let mut namesakes = HashMap::<_, Vec<_>>::new();
    for (task, name, hash, stages) in groups.keys() {
        namesakes
            .entry((*task, *name))
            .or_default()
            .push((*hash, *stages));
    }

    let policies = groups
        .into_iter()
        .map(|((task, name, hash, stages), members)| {
            let (mut title, namesakes) = (name.clone(), &namesakes[&(task, name)]);
            if namesakes.iter().any(|(theirs, _)| *theirs != hash) {
                title.extend(hash.iter().map(|hash| format!(" {hash:.8}")));
            }
            if namesakes.iter().any(|(_, theirs)| *theirs != stages) {
                title.extend(
                    episodes[members[0]]
                        .trial
                        .iter()
                        .map(|trial| format!(" in {}", trial.plan)),
                );
            }
            title.extend(
                task.iter()
                    .filter(|_| tasks.len() > 1)
                    .map(|task| format!(" on {task}")),
            );
            Policy::new(title, members, episodes)
        });
    policies.collect()
}

/// A trial that was void, ran again, and then had its first label corrected.
fn repeated_trials(episodes: &[Synopsis]) -> Vec<String> {
    let mut first = HashMap::new();
    let repeats = episodes
        .iter()
        .filter(|episode| episode.result.is_counted())
        .filter_map(|episode| {
            let trial = episode.trial.as_ref()?;
            let earlier = first.insert((&trial.plan, trial.number), &episode.recording)?;
            Some(format!(
                "{} also ran as {}, and both count; label one void if it should not",
                episode.title(),
                earlier.display()
            ))
        });
    repeats.collect()
}

impl Comparison {
    /// A pair has the same seed, task and instruction, and of a plan the same round.
    fn new(policies: [&Policy; 2], episodes: &[Synopsis]) -> Option<Self> {
        let start = |episode: &Synopsis| {
            let round = episode
                .trial
                .as_ref()
                .map(|trial| (trial.plan.clone(), trial.round));
            (
                round,
                episode.seed,
                episode.task.clone(),
                episode.instruction.clone(),
            )
        };
        let mut unmatched = HashMap::<_, Vec<_>>::new();
        for episode in policies[1].counted(episodes) {
            unmatched.entry(start(episode)).or_default().push(episode);
        }
        unmatched.values_mut().for_each(|same| same.reverse());

        let pairs: Vec<_> = (policies[0].counted(episodes))
            .filter_map(|first| {
                Some([
                    first.result,
                    unmatched.get_mut(&start(first))?.pop()?.result,
                ])
            })
            .collect();
        let only = [0, 1].map(|side| {
            let alone = |pair: &&[Standing; 2]| {
                pair[side] == Standing::Success && pair[1 - side] != Standing::Success
            };
            pairs.iter().filter(alone).count()
        });
        let p = paired_p(only[0], only[1]);
        (!pairs.is_empty()).then(|| Self {
            policies: policies.map(|policy| policy.name.clone()),
            pairs: pairs.len(),
            only,
            pairs_with_a_fault: pairs
                .iter()
                .filter(|pair| pair.contains(&Standing::Fault))
                .count(),
            p,
            within_noise: p >= NOISE_FROM_P,
        })
    }
}

impl Report {
    pub fn new(episodes: Vec<Synopsis>, unreadable: Vec<Unreadable>) -> Self {
        let policies = by_policy(&episodes);
        let firsts = if policies.len() > ALL_PAIRS_UP_TO {
            1
        } else {
            policies.len()
        };
        let pairs = (policies.iter().enumerate().take(firsts)).flat_map(|(place, first)| {
            policies[place + 1..]
                .iter()
                .map(move |second| [first, second])
        });
        Self {
            score: Score::of(episodes.iter()),
            comparisons: pairs
                .filter_map(|pair| Comparison::new(pair, &episodes))
                .collect(),
            remarks: repeated_trials(&episodes),
            policies,
            episodes,
            unreadable,
        }
    }
}
