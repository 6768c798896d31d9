//! `tactus inspect`: what happened in an episode, from its file alone.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde_json::json;

use super::output::Output;
use super::values;
use crate::export::arrays::Arrays;
use crate::plot::sparkline;
use crate::recording::{Header, Playback, Synopsis, TickRecord};
use crate::timings;

const LAST_TICKS: usize = 6;
const PLOT_WIDTH: usize = 60;
const SPANS_SHOWN: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// An episode's .mcap file
    file: PathBuf,

    /// List these ticks, such as 120-150, and dump only them
    #[arg(long, visible_alias = "tick", value_name = "TICKS", value_parser = values::ticks)]
    ticks: Option<RangeInclusive<u32>>,

    /// Write pictures, joints, actions, plans and features, for NumPy
    #[arg(long, value_name = "FILE", value_parser = values::file("npz"))]
    dump: Option<PathBuf>,
}

/// The largest difference among the joints that turn.
#[derive(Default, Serialize)]
struct Gap {
    joint: String,
    rad: f64,
}

#[derive(Serialize)]
struct Row {
    tick: u32,
    lateness_ms: f64,
    tick_ms: f64,
    /// From the last tick's action to the setpoint: what the limits withheld.
    withheld: Gap,
    /// From the setpoint to the arm.
    following: Gap,
    flags: Vec<&'static str>,
}

/// The spans of ticks that had one flag.
#[derive(Serialize)]
struct Flagged {
    flag: &'static str,
    ticks: Vec<[u32; 2]>,
}

#[derive(Default)]
struct Survey {
    rows: VecDeque<Row>,
    flagged: Vec<Flagged>,
    /// The largest turn of any joint since the tick before.
    motion: Vec<f64>,
    plans: u32,
    merges: usize,
    last: Option<TickRecord>,
}

fn largest(header: &Header, gaps: impl Iterator<Item = (usize, f64)>) -> Gap {
    let turning = gaps.filter(|(joint, _)| header.joints[*joint].unit == "rad");
    let largest = turning.max_by(|a, b| a.1.abs().total_cmp(&b.1.abs()));
    largest.map_or(Gap::default(), |(joint, gap)| Gap {
        joint: header.joints[joint].name.clone(),
        rad: gap.abs(),
    })
}

fn between(header: &Header, from: &[f64], to: &[f64]) -> Gap {
    largest(
        header,
        from.iter().zip(to).map(|(from, to)| to - from).enumerate(),
    )
}

impl Survey {
    fn row(&self, header: &Header, record: &TickRecord) -> Row {
        let joints = &record.observation.joints;
        let positions = header
            .policy
            .as_ref()
            .is_none_or(|policy| !policy.raw_actions);
        let due = self
            .last
            .iter()
            .filter(|_| positions)
            .flat_map(|last| last.response.sent.first());
        let withheld = due
            .flatten()
            .zip(header.action_places())
            .filter_map(|(action, joint)| Some((joint?, action - joints.commanded[joint?])));
        Row {
            tick: record.tick,
            lateness_ms: record.times.lateness * 1e3,
            tick_ms: record.times.tick * 1e3,
            withheld: largest(header, withheld),
            following: between(header, &joints.commanded, &joints.measured),
            flags: record.flags(header.period()),
        }
    }

    fn add(&mut self, header: &Header, record: TickRecord, listed: Option<&RangeInclusive<u32>>) {
        let row = self.row(header, &record);
        for &flag in &row.flags {
            let Some(known) = self.flagged.iter_mut().find(|known| known.flag == flag) else {
                self.flagged.push(Flagged {
                    flag,
                    ticks: vec![[row.tick; 2]],
                });
                continue;
            };
            match known.ticks.last_mut() {
                Some([_, last]) if *last + 1 == row.tick => *last = row.tick,
                _ => known.ticks.push([row.tick; 2]),
            }
        }
        if listed.is_none_or(|ticks| ticks.contains(&row.tick)) {
            self.rows.push_back(row);
        }
        if listed.is_none() && self.rows.len() > LAST_TICKS {
            self.rows.pop_front();
        }

        let now = &record.observation.joints.measured;
        self.motion.extend(
            self.last
                .iter()
                .map(|last| between(header, &last.observation.joints.measured, now).rad),
        );
        self.plans += u32::from(record.response.arrived.is_some());
        self.merges += record
            .response
            .consolidations
            .iter()
            .filter_map(|event| event.merged)
            .count();
        self.last = Some(record);
    }

    fn lines(&self) -> Vec<(&'static str, String)> {
        let full = self.motion.iter().copied().fold(0.0, f64::max);
        let mut lines = Vec::new();
        if full > 0.0 {
            lines.push((
                "motion",
                format!("|{}|", sparkline(&self.motion, full, PLOT_WIDTH)),
            ));
        }
        for Flagged { flag, ticks } in &self.flagged {
            let more = ticks.len().saturating_sub(SPANS_SHOWN);
            let mut text = spans(&ticks[more..]);
            text.extend((more > 0).then(|| format!(", and {more} earlier spans")));
            lines.push((flag, format!("ticks {text}")));
        }
        lines
    }
}

pub fn spans(spans: &[[u32; 2]]) -> String {
    let one = |&[first, last]: &[u32; 2]| {
        if first == last {
            first.to_string()
        } else {
            format!("{first}-{last}")
        }
    };
    spans.iter().map(one).collect::<Vec<_>>().join(", ")
}

/// Each joint on one tick.
pub fn joint_table(header: &Header, record: &TickRecord) -> String {
    let (sample, places) = (&record.observation.joints, header.action_places());
    let width = header
        .joints
        .iter()
        .map(|joint| joint.name.chars().count())
        .fold(10, usize::max);
    let mut text = format!(
        "{:width$}  measured  setpoint    action",
        format!("tick {}", record.tick)
    );
    for (place, joint) in header.joints.iter().enumerate() {
        let action = (record.response.proposed.iter().flatten().zip(&places))
            .find(|(_, joint)| **joint == Some(place));
        let action = action.map_or(String::new(), |(action, _)| format!("{action:.4}"));
        text += &format!(
            "\n{:width$}{:10.4}{:10.4}{action:>10} {}",
            joint.name, sample.measured[place], sample.commanded[place], joint.unit
        );
    }
    text
}

fn facts(header: &Header, episode: &Synopsis, survey: &Survey) -> Vec<(&'static str, String)> {
    let stage = episode
        .stage
        .as_ref()
        .map_or(String::new(), |stage| format!(", reached {stage}"));
    let kind = if episode.fault {
        "in a runtime fault "
    } else {
        ""
    };
    let mut lines = vec![
        ("result", format!("{}{stage}", episode.result)),
        (
            "ended",
            format!(
                "{kind}after {} ticks, {:.1} s: {}",
                episode.ticks, episode.duration_s, episode.reason
            ),
        ),
    ];
    lines.extend(episode.labels.iter().map(|label| {
        let mut text = format!(
            "{} {}",
            label.at.as_deref().unwrap_or_default(),
            label.label
        );
        text.extend(label.stage.iter().map(|stage| format!(", {stage}")));
        text.extend(label.note.iter().map(|note| format!(", {note:?}")));
        ("label", text)
    }));
    lines.extend(episode.trial.iter().map(|trial| {
        let start = trial
            .start
            .as_ref()
            .map_or(String::new(), |start| format!(", start {start}"));
        (
            "trial",
            format!(
                "{} of {}, policy {}{start}",
                trial.number, trial.plan, trial.policy
            ),
        )
    }));
    lines.extend(header.policy.iter().map(|policy| {
        let (backend, pacing) = (&policy.platform.backend, policy.pacing);
        let memory = if policy.memory { "" } else { ", memory off" };
        let text = format!(
            "{} ({:.12}) on {backend}, {} Hz, {}, delay {}{memory}",
            policy.name, policy.hash, header.rate_hz, pacing.cadence, pacing.delay_ticks
        );
        ("bundle", text)
    }));
    let instruction = header
        .instruction
        .as_ref()
        .map_or(String::new(), |text| format!(", {text:?}"));
    lines.push(("start", format!("seed {}{instruction}", header.seed)));

    let sparc = episode
        .sparc
        .map_or(String::new(), |sparc| format!(", SPARC {sparc:.2}"));
    lines.push((
        "work",
        format!("{} plans, {} merges{sparc}", survey.plans, survey.merges),
    ));
    lines.extend(timings::rows(episode.tick, episode.plan, episode.lateness));
    lines
}

fn table(rows: &VecDeque<Row>) -> String {
    let gap = |gap: &Gap| format!("{:6.4} {:10}", gap.rad, gap.joint);
    let mut text = "\n tick  late ms  tick ms  withheld, rad      following, rad".to_owned();
    for row in rows {
        let line = format!(
            "\n{:5}{:9.2}{:9.2}  {}  {}  {}",
            row.tick,
            row.lateness_ms,
            row.tick_ms,
            gap(&row.withheld),
            gap(&row.following),
            row.flags.join(", ")
        );
        text += line.trim_end();
    }
    text
}

pub fn run(args: Args, output: &Output) -> Result<()> {
    let (episode, mut playback) = (Synopsis::read(&args.file)?, Playback::open(&args.file)?);
    let (header, mut survey) = (playback.header().clone(), Survey::default());
    let mut arrays = args.dump.as_deref().map(Arrays::new).transpose()?;
    for record in playback.by_ref() {
        if let Some(arrays) = arrays
            .as_mut()
            .filter(|_| args.ticks.iter().all(|ticks| ticks.contains(&record.tick)))
        {
            arrays.push_tick(&header, &record).context("--dump")?;
        }
        survey.add(&header, record, args.ticks.as_ref());
    }
    if let Some(ticks) = &args.ticks {
        playback.check_reached(ticks.start().saturating_add(1))?;
    }
    arrays.map(Arrays::finish).transpose()?;

    let incomplete = playback.flaw().map(ToString::to_string);
    let lines = (facts(&header, &episode, &survey)
        .into_iter()
        .chain(survey.lines()))
    .chain(incomplete.clone().map(|why| ("incomplete", why)));
    let mut lines: Vec<_> = lines
        .map(|(heading, text)| format!("{heading:16}{text}"))
        .collect();
    lines.extend((episode.fault || args.ticks.is_some()).then(|| table(&survey.rows)));

    let mut report = json!(episode);
    report["header"] = json!(header);
    report["outcome"] = json!(playback.outcome());
    report["flagged"] = json!(survey.flagged);
    report["listed_ticks"] = json!(survey.rows);
    report["incomplete"] = json!(incomplete);
    output.result(&report, lines.join("\n"))?;
    (playback.flaw().filter(|flaw| flaw.is_damage())).map_or(Ok(()), |flaw| bail!("{flaw}"))
}
