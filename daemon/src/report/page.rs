//! A report as one page that needs no other file, and runs no script.

use maud::{DOCTYPE, Html, html};

use super::{Policy, Report};
use crate::pictures::jpeg_address;
use crate::plot::{self, Bar};
use crate::recording::{Standing, Synopsis};

const ONLY_ITS_OWN: &str = "default-src 'none'; img-src data:; style-src 'unsafe-inline'";

fn bar(name: &str, series: usize, count: usize, policy: &Policy) -> Bar {
    Bar {
        name: name.into(),
        series,
        share: count as f64 / policy.score.trials.max(1) as f64,
        interval: None,
        figure: format!("{count} of {}", policy.score.trials),
    }
}

fn plots(report: &Report) -> Html {
    let policies = || report.policies.iter().enumerate();
    let rates = policies().map(|(series, policy)| Bar {
        interval: Some(policy.score.wilson95),
        ..bar(&policy.name, series, policy.score.successes, policy)
    });
    let dots = |title, pick: fn(&Synopsis) -> Option<f64>| {
        let row = |policy: &Policy| policy.counted(&report.episodes).filter_map(pick).collect();
        let rows: Vec<_> = report
            .policies
            .iter()
            .map(|policy| (policy.name.as_str(), row(policy)))
            .collect();
        plot::dots(title, &rows)
    };

    html! {
        (plot::bars("Success, with 95 % Wilson intervals", &rates.collect::<Vec<_>>()))
        (dots("Duration, s", |episode| Some(episode.duration_s)))
        (dots("SPARC (nearer to 0 is smoother)", |episode| episode.sparc))
        (dots("Each episode's tick time at p99, ms", |episode| Some(episode.tick.p99_ms)))
        @for (series, policy) in policies().filter(|(_, policy)| !policy.funnel.is_empty()) {
            @let stages = policy.funnel.iter().map(|(stage, count)| bar(stage, series, *count, policy));
            (plot::bars(&format!("Stages that {} reached", policy.name), &stages.collect::<Vec<_>>()))
        }
    }
}

fn row(episode: &Synopsis) -> Html {
    let (earlier, trial) = (episode.labels.split_last(), episode.trial.as_ref());
    html! {
        tr {
            td {
                @if let Some(trial) = trial { "trial " (trial.number) }
                small { (episode.recording.display()) }
            }
            td {
                (episode.policy)
                small { @if let Some(start) = trial.and_then(|trial| trial.start.as_ref()) { (start) ", " } "seed " (episode.seed) }
                @if let Some(instruction) = &episode.instruction { small { (instruction) } }
            }
            td {
                b class=(episode.result) { (episode.result) }
                @if let Some(stage) = &episode.stage { ", reached " (stage) }
                small { (episode.reason) }
                @if let Some(note) = &episode.note { div.note { (note) } }
                @for label in earlier.map_or(&[][..], |(_, earlier)| earlier) {
                    small { "earlier: " (label.label) @for text in label.stage.iter().chain(&label.note) { ", " (text) } }
                }
            }
            td.figure { (format!("{:.1}", episode.duration_s)) }
            td.figure { @if let Some(sparc) = episode.sparc { (format!("{sparc:.2}")) } }
            td {
                @if let Some(jpeg) = &episode.stills {
                    img alt="Six frames, from first to last" loading="lazy" src=(jpeg_address(jpeg));
                }
            }
        }
    }
}

pub fn html(report: &Report, title: &str) -> String {
    let successes = (report.episodes.iter())
        .filter(|episode| episode.result == Standing::Success && !episode.fault);
    let lists = report
        .lists()
        .into_iter()
        .chain([("Successes", successes.collect())]);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                meta http-equiv="Content-Security-Policy" content=(ONLY_ITS_OWN);
                title { (title) }
                style { (Html::from_already_escaped_const(include_str!("page.css"))) }
            }
            body {
                h1 { (title) }
                p { (report.headline()) }
                @for policy in &report.policies {
                    h3 { (policy.name) ": " (policy.score.rate()) }
                    dl { @for (heading, text) in policy.details() { dt { (heading) } dd { (text) } } }
                }
                @for pair in &report.comparisons { p { (pair.sentence()) } }
                div.plots { (plots(report)) }
                @if !report.unreadable.is_empty() {
                    h2 { "Unreadable" }
                    ul { @for file in &report.unreadable { li { (file.error) } } }
                }
                @if !report.remarks.is_empty() {
                    h2 { "Remarks" }
                    ul { @for remark in &report.remarks { li { (remark) } } }
                }
                @for (heading, episodes) in lists.filter(|(_, episodes)| !episodes.is_empty()) {
                    h2 { (heading) " (" (episodes.len()) ")" }
                    div.episodes { table {
                        tr { @for title in ["Episode", "Policy and start", "Result", "Seconds", "SPARC", "Frames"] { th.figure { (title) } } }
                        @for episode in episodes { (row(episode)) }
                    } }
                }
            }
        }
    };
    page.into_string()
}
