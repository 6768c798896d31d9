//! The half of a policy that runs on ticks: encode the observation, then advance memory.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::graph::{Feed, Graph, Port};
use crate::language::Language;
use crate::memory::{Bank, Memory, Preference};
use crate::wiring::{Link, Seen, seen};
use crate::{
    Activity, Channels, Consolidation, Coverage, Error, Manifest, PlanInput, Result, Tensor,
};

enum Source {
    Seen(Seen),
    Instructed(Link),
}

/// What goes with a snapshot's values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub steps: u32,
    pub banks: Vec<Coverage>,
}

/// What the encoder made of one observation. Memory can be shown it again at no cost.
#[derive(Clone)]
pub struct Encoded(Option<Arc<[Vec<f32>]>>);

pub struct Observer {
    language: Option<Language>,
    encoder: Option<Graph>,
    sources: Vec<Source>,
    memory: Option<Memory>,
    /// The outputs that the planner reads.
    features: Vec<Link>,
    planner_reads_images: bool,
    channels: Channels,
    cameras: usize,
    state: Vec<f32>,
    steps: u32,
    max_steps: u32,
    near_tie: f64,
}

fn graph_of(language: &Option<Language>) -> Option<&Graph> {
    language.as_ref().map(|language| &language.graph)
}

impl Observer {
    pub(crate) fn new(
        manifest: &Manifest,
        language: Option<Language>,
        load: impl Fn(&str) -> Result<Graph>,
    ) -> Result<Self> {
        let instruct = graph_of(&language);
        let encoder = manifest.graphs.encode.as_deref().map(&load).transpose()?;
        let sources = encoder.iter().flat_map(|graph| {
            (graph.inputs.iter()).map(move |port| match seen(manifest, graph, port)? {
                Some(seen) => Ok(Source::Seen(seen)),
                None => Link::feeding(&[instruct], graph, port).map(Source::Instructed),
            })
        });
        let sources = sources.collect::<Result<_>>()?;

        let memory = (manifest.graphs.remember.as_deref())
            .map(|file| Memory::new(load(file)?, [instruct, encoder.as_ref()], manifest, &load))
            .transpose()?;

        Ok(Self {
            language,
            encoder,
            sources,
            memory,
            features: Vec::new(),
            planner_reads_images: false,
            channels: manifest.state.clone(),
            cameras: manifest.cameras.len(),
            state: vec![0.0; manifest.state.names.len()],
            steps: 0,
            max_steps: manifest.timing.max_memory_steps(),
            near_tie: manifest.near_tie(),
        })
    }

    fn graphs(&self) -> [Option<&Graph>; 3] {
        let remember = self.memory.as_ref().map(|memory| &memory.graph);
        [graph_of(&self.language), self.encoder.as_ref(), remember]
    }

    /// Makes a feature of the output that `port` takes. Returns where it lies among the features.
    pub(crate) fn expose(&mut self, reader: &Graph, port: &Port) -> Result<Range<usize>> {
        let link = Link::feeding(&self.graphs(), reader, port)?;
        if !self.features.contains(&link) {
            self.features.push(link);
        }

        let before = self.features.iter().take_while(|known| **known != link);
        let offset = before.map(|link| link.port(&self.graphs()).len()).sum();
        Ok(offset..offset + port.len())
    }

    pub(crate) fn expose_images(&mut self) {
        self.planner_reads_images = true;
    }

    /// Call it on the thread that will tick, before an episode and while no plan runs.
    pub fn settle(&mut self) -> Result<()> {
        (self.language.iter_mut().map(|language| &mut language.graph))
            .chain(&mut self.encoder)
            .chain(self.memory.iter_mut().flat_map(Memory::graphs))
            .try_for_each(Graph::settle)
    }

    /// Starts an episode. A policy without language ignores the instruction.
    pub fn begin(&mut self, instruction: Option<&str>) -> Result<()> {
        self.reset();
        (self.language.as_mut()).map_or(Ok(()), |language| {
            language.instruct(instruction.unwrap_or_default())
        })
    }

    pub(crate) fn tokens(&self) -> Option<&[i64]> {
        self.language.as_ref().map(|language| &*language.tokens)
    }

    /// Forgets what was seen so far, and keeps the instruction.
    pub fn reset(&mut self) {
        self.steps = 0;
        if let Some(memory) = &mut self.memory {
            memory.reset();
        }
    }

    /// Encodes prepared images and the state in joint units, both in the manifest's order.
    pub fn encode(&mut self, images: &[impl AsRef<[u8]>], state: &[f64]) -> Result<()> {
        if images.len() != self.cameras || state.len() != self.state.len() {
            return Err(Error::Input(format!(
                "the policy reads {} images and {} joints, not {} and {}",
                self.cameras,
                self.state.len(),
                images.len(),
                state.len()
            )));
        }

        self.channels.normalise(state, &mut self.state);
        let Some(encoder) = &mut self.encoder else {
            return Ok(());
        };
        encoder.run(|input| match self.sources[input] {
            Source::Seen(Seen::Image(camera)) => Feed::Bytes(images[camera].as_ref()),
            Source::Seen(Seen::State) => Feed::Floats(&self.state),
            Source::Instructed(link) => Feed::Floats(link.values(&[graph_of(&self.language)])),
        })
    }

    pub fn encoded(&self) -> Encoded {
        Encoded(self.encoder.as_ref().map(Graph::copy_outputs))
    }

    /// As if the observation behind this observer's `encoded` had just been encoded again.
    pub fn recall(&mut self, encoded: &Encoded) {
        if let Some((encoder, outputs)) = self.encoder.as_mut().zip(encoded.0.clone()) {
            encoder.recall(outputs);
        }
    }

    /// Advances memory by one step, on what was last encoded, which was seen at `tick`.
    pub fn remember(&mut self, tick: u32) -> Result<Vec<Consolidation>> {
        if self.steps == self.max_steps {
            return Err(Error::Input(format!(
                "memory is full after {} steps",
                self.steps
            )));
        }
        self.steps += 1;

        let before = [graph_of(&self.language), self.encoder.as_ref()];
        (self.memory.as_mut()).map_or(Ok(Vec::new()), |memory| memory.advance(before, tick))
    }

    pub(crate) fn banks(&mut self) -> impl Iterator<Item = &mut Bank> {
        self.memory.iter_mut().flat_map(Memory::banks)
    }

    /// Has the next step merge this pair of a bank, if only rounding would speak against it.
    pub fn prefer_merge(&mut self, memory: &str, place: usize) {
        let within = self.near_tie;
        for bank in self.banks().filter(|bank| bank.name == memory) {
            bank.preferred = Some(Preference { place, within });
        }
    }

    pub(crate) fn named_features(&self) -> impl Iterator<Item = (&str, &[f32])> {
        let graphs = self.graphs();
        (self.features.iter()).map(move |link| (&*link.port(&graphs).name, link.values(&graphs)))
    }

    pub fn features(&self) -> Vec<f32> {
        let parts: Vec<_> = self.named_features().map(|(_, values)| values).collect();
        parts.concat()
    }

    /// All that the planner needs from this step, given the images that were encoded.
    pub fn plan_input(&self, images: &[impl AsRef<[u8]>]) -> PlanInput {
        let needed = images.iter().filter(|_| self.planner_reads_images);
        PlanInput {
            features: self.features(),
            images: needed.map(|image| image.as_ref().to_vec()).collect(),
            state: self.state.clone(),
        }
    }

    /// A copy of the memory, leaving out cache rows from before its step `since_step`.
    pub fn snapshot(&self, since_step: usize) -> Result<Vec<f32>> {
        let parts = self.memory_tensors(since_step)?.into_iter();
        Ok(parts.flat_map(|tensor| tensor.values).collect())
    }

    /// The same, with names and shapes.
    pub fn memory_tensors(&self, since_step: usize) -> Result<Vec<Tensor>> {
        (self.memory.as_ref()).map_or(Ok(Vec::new()), |memory| memory.tensors(since_step))
    }

    pub fn feature_tensors(&self) -> Vec<Tensor> {
        let graphs = self.graphs();
        let tensor = |link: &Link| Tensor::new(link.port(&graphs), link.values(&graphs).into());
        self.features.iter().map(tensor).collect()
    }

    /// Call it after every step, since changes count from the last call.
    pub fn activity(&mut self) -> Result<Option<Activity>> {
        (self
            .memory
            .as_mut()
            .map(|memory| memory.activity(self.steps)))
        .transpose()
    }

    pub fn ledger(&self) -> Ledger {
        Ledger {
            steps: self.steps,
            banks: self.memory.iter().flat_map(Memory::coverage).collect(),
        }
    }

    /// Goes on to a later snapshot, which holds the cache rows from the present step on. The
    /// features are undefined until the next step, and after an error so is memory.
    pub fn restore(&mut self, snapshot: &[f32], ledger: &Ledger) -> Result<()> {
        if !(self.steps..=self.max_steps).contains(&ledger.steps) {
            let problem = format!("a snapshot of step {} does not fit here", ledger.steps);
            return Err(Error::Input(problem));
        }
        let steps = ledger.steps - std::mem::replace(&mut self.steps, ledger.steps);
        (self.memory.as_mut()).map_or(Ok(()), |memory| {
            memory.restore(snapshot, steps as usize, &ledger.banks)
        })
    }
}
