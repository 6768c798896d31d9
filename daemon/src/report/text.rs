//! A report in words. The page uses the same sentences.

use super::{Comparison, Policy, Report, Score, Spread};
use crate::recording::{Standing, Synopsis};
use crate::timings;
use crate::words::count;

/// The terminal lists this many episodes of a kind. The other outputs have all.
const LISTED: usize = 20;

impl Score {
    pub fn rate(&self) -> String {
        let [low, high] = self.wilson95.map(|share| share * 1e2);
        match self.trials {
            0 => "no trial counts".into(),
            trials => format!(
                "{} of {trials} succeeded, {:.1} % (95 % interval: {low:.1} to {high:.1} %)",
                self.successes,
                1e2 * self.successes as f64 / trials as f64
            ),
        }
    }

    pub(super) fn rest(&self) -> String {
        let mut text = format!(
            "policy failures {}, runtime faults {}",
            self.failures, self.faults
        );
        if self.void + self.unlabelled > 0 {
            text += &format!(
                "; not counted: void {} ({} after a fault), unlabelled {}",
                self.void, self.void_faults, self.unlabelled
            );
        }
        text
    }
}

impl Spread {
    fn show(&self, digits: usize) -> String {
        format!(
            "median {:.digits$} ({:.digits$} to {:.digits$})",
            self.median, self.least, self.most
        )
    }
}

impl Policy {
    /// Headings and what stands after them.
    pub(super) fn details(&self) -> Vec<(&'static str, String)> {
        fn list<'a>(counts: impl Iterator<Item = (&'a String, &'a usize)>) -> String {
            let parts: Vec<_> = counts
                .map(|(stage, count)| format!("{stage} {count}"))
                .collect();
            parts.join(", ")
        }
        let spread =
            |spread: &Option<Spread>, digits| spread.as_ref().map(|spread| spread.show(digits));

        let stages = match self.funnel.is_empty() {
            true => ("failed after", list(self.ended_at.iter())),
            false => (
                "reached",
                list(self.funnel.iter().map(|(stage, count)| (stage, count))),
            ),
        };
        let successes = (spread(&self.success_duration_s, 1))
            .filter(|_| self.score.successes < self.score.trials)
            .map_or(String::new(), |text| format!("; successes {text}"));
        let mut details = vec![
            ("others", self.score.rest()),
            stages,
            (
                "seconds",
                spread(&self.duration_s, 1).unwrap_or_default() + &successes,
            ),
            ("SPARC", spread(&self.sparc, 2).unwrap_or_default()),
        ];
        details.extend(timings::rows(self.tick, self.plan, self.lateness));
        details.retain(|(_, text)| !text.is_empty());
        details
    }
}

impl Comparison {
    pub(super) fn sentence(&self) -> String {
        let ([first, second], [only_first, only_second]) = (&self.policies, self.only);
        let faults = match self.pairs_with_a_fault {
            0 => String::new(),
            pairs => format!(" ({pairs} with a runtime fault)"),
        };
        let finding = match self.within_noise {
            true => "The difference is within noise".into(),
            false => format!(
                "{} did better, beyond noise",
                self.policies[usize::from(only_second > only_first)]
            ),
        };
        let p = if self.p < 1e-3 {
            "< 0.001".into()
        } else {
            format!("= {:.3}", self.p)
        };
        format!(
            "On {}{faults}, {only_first} succeeded only with {first}, and {only_second} only with {second}.\n{finding} (p {p}).",
            count(self.pairs, "matched start")
        )
    }
}

impl Report {
    /// Each kind of episode that did not plainly succeed, under its heading.
    pub(super) fn lists(&self) -> [(&'static str, Vec<&Synopsis>); 4] {
        let with = |wanted: fn(&Synopsis) -> bool| {
            self.episodes
                .iter()
                .filter(|episode| wanted(episode))
                .collect()
        };
        [
            ("Runtime faults", with(|episode| episode.fault)),
            (
                "Policy failures",
                with(|episode| episode.result == Standing::Failure),
            ),
            (
                "Void",
                with(|episode| episode.result == Standing::Void && !episode.fault),
            ),
            (
                "Unlabelled",
                with(|episode| episode.result == Standing::Unlabelled),
            ),
        ]
    }

    /// Each policy's score, and the comparisons.
    pub fn findings(&self) -> Vec<String> {
        let scores = self.policies.iter().map(|policy| {
            format!(
                "{}: {}; {}",
                policy.name,
                policy.score.rate(),
                policy.score.rest()
            )
        });
        scores
            .chain(self.comparisons.iter().map(Comparison::sentence))
            .collect()
    }

    pub(super) fn headline(&self) -> String {
        let mut text = count(self.episodes.len(), "episode");
        if self.policies.len() > 1 {
            text += &format!("; of all policies together, {}", self.score.rate());
        }
        if !self.unreadable.is_empty() {
            text += &format!(
                "; {} more cannot be read, and are not counted",
                self.unreadable.len()
            );
        }
        text
    }
}

fn line(episode: &Synopsis) -> String {
    let mut line = format!(
        "{}, {}: {}",
        episode.title(),
        episode.policy,
        episode.reason
    );
    line.extend(
        episode
            .stage
            .iter()
            .map(|stage| format!("; reached {stage}")),
    );
    if episode.fault && episode.result != Standing::Fault {
        line += &format!("; it counts as {}", episode.result);
    }
    line.extend(episode.note.iter().map(|note| format!("; {note:?}")));
    line
}

pub fn text(report: &Report) -> String {
    let mut lines = vec![report.headline()];
    for policy in &report.policies {
        lines.push(format!("\n{}: {}", policy.name, policy.score.rate()));
        lines.extend(
            policy
                .details()
                .iter()
                .map(|(heading, text)| format!("  {heading:13}{text}")),
        );
    }
    lines.extend(
        report
            .comparisons
            .iter()
            .map(|pair| format!("\n{}", pair.sentence())),
    );

    let lists = report
        .lists()
        .map(|(heading, episodes)| (heading, episodes.into_iter().map(line).collect::<Vec<_>>()));
    let unreadable = report.unreadable.iter().map(|file| file.error.clone());
    for (heading, items) in lists.into_iter().chain([
        ("Unreadable", unreadable.collect()),
        ("Remarks", report.remarks.clone()),
    ]) {
        lines.extend((!items.is_empty()).then(|| format!("\n{heading}:")));
        lines.extend(items.iter().take(LISTED).map(|item| format!("  {item}")));
        lines.extend(
            (items.len() > LISTED)
                .then(|| format!("  and {} more; see --csv or --html", items.len() - LISTED)),
        );
    }
    lines.join("\n")
}
