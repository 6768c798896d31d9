//! `tactus explain`.

use std::path::PathBuf;

use anyhow::Result;
use indicatif::ProgressBar;

use super::inspect::spans;
use super::output::Output;
use super::replay::Engine;
use crate::recording::Playback;
use crate::runners::explain::{Explanation, Merged, Moment, PRESENT_S, explain};
use crate::runners::recompute::bundle_of;
use crate::words::count;

const PLOT_WIDTH: u64 = 32;
const MERGES_SHOWN: usize = 6;

#[derive(clap::Args)]
pub struct Args {
    /// An episode's .mcap file
    file: PathBuf,

    /// The latest plan that was made at or before this tick is explained
    #[arg(long)]
    tick: u32,

    /// The history is cut into this many parts; more give finer spans, and take longer
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=256))]
    parts: u16,

    #[command(flatten)]
    engine: Engine,
}

/// The ticks up to the plan, with a span marked.
fn timeline([first, last]: [u32; 2], plan_tick: u32) -> String {
    let place = |tick: u32| u64::from(tick) * PLOT_WIDTH / (u64::from(plan_tick) + 1);
    let marked = place(first)..=place(last);
    (0..PLOT_WIDTH)
        .map(|place| if marked.contains(&place) { '█' } else { '·' })
        .collect()
}

fn describe(found: &Explanation) -> String {
    let plan = found.plan_tick;
    let mut lines = vec![match found.masked_up_to {
        None => format!(
            "The plan from tick {plan} has no history to mask: the {PRESENT_S} s before a plan are left alone."
        ),
        Some(last) => format!(
            "The plan from tick {plan}, made again with each of {} of ticks 0-{last} masked (open-loop).",
            count(found.tried.len(), "span")
        ),
    }];
    if !found.ranking.is_empty() {
        let width = PLOT_WIDTH as usize;
        lines.push(format!(
            "\n    ticks  score  {:width$}  largest change",
            "when"
        ));
    } else if !found.tried.is_empty() {
        lines.push("No span changes it.".into());
    }
    lines.extend(found.ranking.iter().map(|moment| {
        let Moment {
            ticks,
            score,
            joint,
            change,
            unit,
        } = moment;
        format!(
            "{:>9}  {score:5.2}  {}  {change:.4} {unit} in {joint}",
            spans(&[*ticks]),
            timeline(*ticks, plan)
        )
    }));

    for bank in &found.banks {
        lines.push(format!(
            "\nThe ticks that each token of `{}` covers:",
            bank.memory
        ));
        let kinds = [("long", &bank.long), ("short", &bank.short)];
        lines.extend(
            kinds
                .iter()
                .filter(|(_, tokens)| !tokens.is_empty())
                .map(|(kind, tokens)| format!("  {kind:7}{}", spans(tokens))),
        );
    }
    let earlier = found.merges.len().saturating_sub(MERGES_SHOWN);
    lines.extend(
        (earlier > 0).then(|| format!("  after {earlier} earlier merges, which --json lists:")),
    );
    lines.extend(
        found.merges[earlier..]
            .iter()
            .map(|Merged { tick, merge, .. }| {
                let [older, newer] = merge.ticks.map(|span| spans(&[span]));
                format!(
                    "  at tick {tick}, {older} merged with {newer} (similarity {:.3})",
                    merge.similarity
                )
            }),
    );
    lines.join("\n")
}

pub fn run(args: Args, output: &Output) -> Result<()> {
    let mut playback = Playback::open(&args.file)?;
    let runtime = args.engine.runtime(playback.header())?;
    let bundle = bundle_of(&playback, &args.engine.bundle)?;

    let bar = ProgressBar::no_length();
    let tried = |all: usize| {
        bar.set_length(all as u64);
        bar.inc(1);
    };
    let found = explain(
        &mut playback,
        (&runtime, &bundle),
        args.tick,
        args.parts.into(),
        tried,
    )?;
    bar.finish_and_clear();
    output.result(&found, describe(&found))
}
