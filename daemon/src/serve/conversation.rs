//! One client's messages, turned into episodes and their steps.
//!
//! `episode_start` and `episode_end` get no answer, since `vla-eval` would take it for an action.
//! So an episode opens on its first observation, which is told of anything that is wrong.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tactus_models::{Policy, Preparer};

use super::Server;
use super::wire::{self, Kind, Message, Payload};
use crate::control::Action;
use crate::runners::served::{Seen, Served};

/// An `episode_start`, until the episode ends.
struct Start {
    seq: u64,
    seed: Option<u64>,
    index: Option<u64>,
    instruction: Option<String>,
}

pub struct Conversation<'a> {
    server: &'a Server,
    preparers: Vec<Preparer>,
    start: Option<Start>,
    running: Option<(Served, Box<Policy>)>,
}

fn look(server: &Server, preparers: &mut [Preparer], payload: &Payload<'_>) -> Result<Seen> {
    let manifest = &server.manifest;
    ensure!(
        payload.video_history.is_none(),
        "a `video_history` cannot reach the memory; send each frame as a step, or leave it out"
    );
    let (state, names) = (payload.state()?, &manifest.state.names);
    ensure!(
        state.len() == names.len(),
        "the state has {} values, and the bundle reads {}: {}",
        state.len(),
        names.len(),
        names.join(", ")
    );
    ensure!(
        state.iter().all(|value| value.is_finite()),
        "the state holds a value that is not a finite number"
    );

    let images = (manifest.cameras.iter().zip(preparers)).map(|(camera, preparer)| {
        let name = server.image_name(camera);
        let image = payload.images.get(name.as_str()).with_context(|| {
            let sent: Vec<_> = payload.images.keys().take(16).collect();
            format!(
                "the observation has no image `{name}`, only {sent:?}; send it, or serve with \
                 --camera {}=THEIRS",
                camera.name
            )
        })?;
        let rgb = (image.rgb(camera.source)).with_context(|| format!("the image `{name}`"))?;
        Ok(preparer.prepare(camera.source, &rgb)?)
    });
    Ok(Seen {
        images: images.collect::<Result<_>>()?,
        state,
    })
}

impl<'a> Conversation<'a> {
    pub fn new(server: &'a Server) -> Result<Self> {
        let preparers = server.manifest.cameras.iter().map(Preparer::new);
        Ok(Self {
            server,
            preparers: preparers.collect::<Result<_, _>>()?,
            start: None,
            running: None,
        })
    }

    /// The answer to a message, if it takes one.
    pub fn hear(&mut self, Message { kind, seq, payload }: Message<'_>) -> Option<Vec<u8>> {
        let answer = match kind {
            Kind::Hello => (self.greet(&payload)).map(|hello| wire::reply("hello", seq, hello)),
            Kind::Observation => {
                (self.step(seq, &payload)).map(|(step, action)| wire::action(seq, step, &action))
            }
            Kind::EpisodeStart => {
                self.end("the client started another episode", None);
                self.start = Some(Start {
                    seq,
                    seed: payload.seed,
                    index: payload.task.episode_idx,
                    instruction: payload.instruction.map(str::to_owned),
                });
                return None;
            }
            Kind::EpisodeEnd => {
                self.end("the client ended it", payload.metrics.success());
                return None;
            }
            Kind::Error => return None,
        };
        Some(answer.unwrap_or_else(|error| {
            tracing::warn!(
                "refused: {}",
                format!("{error:#}").replace(char::is_control, " ")
            );
            wire::error(seq, &error)
        }))
    }

    fn greet(&self, payload: &Payload<'_>) -> Result<serde_json::Value> {
        ensure!(
            payload
                .protocol_version
                .is_none_or(|theirs| theirs == wire::VERSION),
            "Tactus speaks version {} of the protocol",
            wire::VERSION
        );
        let (server, manifest) = (self.server, &self.server.manifest);
        let cameras: serde_json::Map<_, _> = (manifest.cameras.iter())
            .map(|camera| {
                let name = server.image_name(camera);
                (name.clone(), json!([camera.source[1], camera.source[0], 3]))
            })
            .collect();

        Ok(json!({
            "protocol_version": wire::VERSION,
            "harness_version": concat!("tactus ", env!("CARGO_PKG_VERSION")),
            "model_server": manifest.name,
            // The harness passes these to a benchmark that has such options.
            "observation_params": {"send_state": true, "send_wrist_image": cameras.len() > 1},
            "bundle": {
                "hash": server.header.policy.as_ref().map(|policy| &policy.hash),
                "images": cameras,
                "state": manifest.state.names,
                "actions": manifest.action.names,
                "action_kind": server.action_kind,
                "rate_hz": manifest.timing.rate_hz,
                "max_steps": manifest.timing.max_steps,
                "reads_language": manifest.reads_language(),
            },
        }))
    }

    /// The step's number and its action. Without a number, the message's own gives it.
    fn step(&mut self, seq: u64, payload: &Payload<'_>) -> Result<(u64, Action)> {
        let server = self.server;
        let start = (self.start.as_ref()).context("no episode is open; send `episode_start`")?;
        let number = (payload
            .step
            .or(seq.checked_sub(start.seq.saturating_add(1))))
        .context("give the observation a `step`, or a `seq` that counts on from the start's")?;

        let told = start.instruction.as_deref().or(payload.task_description);
        let mut look = || look(server, &mut self.preparers, payload);
        let (first, (episode, policy)) = match &mut self.running {
            Some(running) => (None, running),
            // No recording is begun for an observation that is refused.
            none => (
                Some(look()?),
                none.insert(server.begin(start.seed, start.index, told)?),
            ),
        };
        ensure!(
            !server.manifest.reads_language()
                || told.is_none()
                || told == episode.header.instruction.as_deref(),
            "the task_description has changed, and the policy reads it once; start a new episode"
        );

        let action = episode.step(policy, number, || first.map_or_else(look, Ok))?;
        Ok((number, action))
    }

    /// Work that can wait until the answer has left.
    pub fn catch_up(&mut self) {
        if let Some((episode, _)) = &mut self.running {
            episode.write();
        }
    }

    pub fn end(&mut self, reason: &str, success: Option<bool>) {
        self.start = None;
        if let Some((episode, policy)) = self.running.take() {
            self.server.finish(episode.finish(reason, success), policy);
        }
    }
}
