//! The half of a policy that runs on every tick: encode the observation, then advance memory.

use crate::graph::{Feed, Graph, Port};
use crate::memory::Memory;
use crate::{Channels, Error, Manifest, Result};

enum Source {
    Image(usize),
    State,
}

/// An output that the planner reads.
#[derive(Clone, Copy)]
enum Feature {
    Encoded(usize),
    Remembered(usize),
}

pub struct Observer {
    encoder: Graph,
    sources: Vec<Source>,
    memory: Option<Memory>,
    features: Vec<(String, Feature)>,
    channels: Channels,
    cameras: usize,
    state: Vec<f32>,
    steps: u32,
    max_steps: u32,
}

impl Observer {
    pub(crate) fn new(
        manifest: &Manifest,
        encoder: Graph,
        remember: Option<Graph>,
    ) -> Result<Self> {
        let wire = |port: &Port| {
            let camera = (manifest.cameras.iter())
                .position(|camera| port.name.strip_prefix("image.") == Some(&camera.name));

            if let Some(camera) = camera {
                let [width, height] = manifest.cameras[camera].size.map(i64::from);
                encoder.expect_shape(port, &[1, height, width, 3], "cameras.size")?;
                Ok(Source::Image(camera))
            } else if port.name == "state" {
                encoder.expect_shape(
                    port,
                    &[1, manifest.state.names.len() as i64],
                    "state.names",
                )?;
                Ok(Source::State)
            } else {
                Err(encoder.unknown_input(port))
            }
        };

        Ok(Self {
            sources: encoder.inputs.iter().map(wire).collect::<Result<_>>()?,
            memory: (remember.map(|graph| Memory::new(graph, &encoder, manifest))).transpose()?,
            encoder,
            features: Vec::new(),
            channels: manifest.state.clone(),
            cameras: manifest.cameras.len(),
            state: vec![0.0; manifest.state.names.len()],
            steps: 0,
            max_steps: manifest.timing.max_steps,
        })
    }

    /// Makes the output `name` a feature. Returns its shape and its offset among the features.
    pub(crate) fn expose(&mut self, name: &str) -> Option<(Port, usize)> {
        let remembered = self
            .memory
            .as_ref()
            .and_then(|memory| memory.graph.find_output(name));
        let feature = (remembered.map(Feature::Remembered))
            .or_else(|| self.encoder.find_output(name).map(Feature::Encoded))?;

        if !self.features.iter().any(|(known, _)| known == name) {
            self.features.push((name.into(), feature));
        }
        let before = self
            .named_features()
            .take_while(|(known, _)| *known != name);
        let offset = before.map(|(_, values)| values.len()).sum();

        let (graph, output) = self.locate(feature);
        Some((graph.outputs[output].clone(), offset))
    }

    fn locate(&self, feature: Feature) -> (&Graph, usize) {
        match (feature, &self.memory) {
            (Feature::Remembered(output), Some(memory)) => (&memory.graph, output),
            (Feature::Remembered(output) | Feature::Encoded(output), _) => (&self.encoder, output),
        }
    }

    /// Forgets the episode so far.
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
        self.encoder.run(|input| match self.sources[input] {
            Source::Image(camera) => Feed::Bytes(images[camera].as_ref()),
            Source::State => Feed::Floats(&self.state),
        })
    }

    /// Advances memory by one step, on what was last encoded.
    pub fn remember(&mut self) -> Result<()> {
        if self.steps == self.max_steps {
            return Err(Error::Input(format!(
                "memory is full after {} steps",
                self.steps
            )));
        }
        self.steps += 1;
        (self.memory.as_mut()).map_or(Ok(()), |memory| memory.advance(&self.encoder))
    }

    pub fn named_features(&self) -> impl Iterator<Item = (&str, &[f32])> {
        self.features.iter().map(|(name, feature)| {
            let (graph, output) = self.locate(*feature);
            (name.as_str(), graph.output(output))
        })
    }

    /// All that the planner needs from this tick.
    pub fn features(&self) -> Vec<f32> {
        let parts: Vec<_> = self.named_features().map(|(_, values)| values).collect();
        parts.concat()
    }

    /// A copy of the memory, leaving out cache rows from before `since_step`.
    pub fn snapshot(&self, since_step: usize) -> Vec<f32> {
        (self.memory.as_ref()).map_or_else(Vec::new, |memory| memory.snapshot(since_step))
    }
}
