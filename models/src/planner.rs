//! The half of a policy that runs once a plan: from one tick's features to a chunk of actions.

use std::ops::Range;

use crate::graph::{Feed, Graph, Port};
use crate::sampler::Sampler;
use crate::{Channels, Error, Manifest, Observer, Result};

enum Source {
    Feature(Range<usize>),
    Condition(usize),
    /// An output of the time graph, computed at load.
    Timed(usize),
    Time,
    Sample,
}

pub struct Planner {
    condition: Option<(Graph, Vec<Range<usize>>)>,
    denoiser: Graph,
    sources: Vec<Source>,
    velocity: usize,
    /// The time graph's outputs, per sampler step.
    timed: Vec<Vec<Vec<f32>>>,
    sampler: Sampler,
    channels: Channels,
    features_len: usize,
}

/// Where the input `port` of `graph` lies among the observer's features.
fn feature(observer: &mut Observer, graph: &Graph, port: &Port) -> Result<Range<usize>> {
    let (output, offset) = observer
        .expose(&port.name)
        .ok_or(graph.unknown_input(port))?;
    graph.expect_shape(port, &output.shape, "the graph that computes it")?;
    Ok(offset..offset + port.len())
}

fn tabulate(graph: &mut Graph, times: &[f32]) -> Result<Vec<Vec<Vec<f32>>>> {
    if let Some(port) = graph.inputs.iter().find(|port| port.name != "time") {
        return Err(graph.unknown_input(port));
    }
    let at = |time: &[f32]| {
        graph.run(|_| Feed::Floats(time))?;
        Ok((0..graph.outputs.len())
            .map(|output| graph.output(output).to_vec())
            .collect())
    };
    times.chunks(1).map(at).collect()
}

impl Planner {
    pub(crate) fn new(
        manifest: &Manifest,
        observer: &mut Observer,
        mut time: Option<Graph>,
        condition: Option<Graph>,
        denoiser: Graph,
    ) -> Result<Self> {
        let sampler = Sampler::new(&manifest.sampler);
        let timed =
            (time.as_mut()).map_or(Ok(Vec::new()), |time| tabulate(time, &sampler.times))?;

        let mut condition_features = Vec::new();
        if let Some(graph) = &condition {
            for port in &graph.inputs {
                condition_features.push(feature(observer, graph, port)?);
            }
        }

        let chunk = [
            1,
            manifest.timing.horizon.into(),
            manifest.action.names.len() as i64,
        ];
        let velocity = (denoiser.find_output("velocity"))
            .ok_or_else(|| Error::file(&denoiser.file, "has no output `velocity`"))?;
        let chunk_origin = "timing.horizon with action.names";
        denoiser.expect_shape(&denoiser.outputs[velocity], &chunk, chunk_origin)?;

        let mut wire = |port: &Port| {
            let from = |graph: &Option<Graph>| {
                let graph = graph.as_ref()?;
                let output = graph.find_output(&port.name)?;
                let fits = denoiser.expect_shape(port, &graph.outputs[output].shape, &graph.file);
                Some(fits.map(|()| output))
            };

            match (port.name.as_str(), from(&condition), from(&time)) {
                ("x", ..) => {
                    (denoiser.expect_shape(port, &chunk, chunk_origin)).and(Ok(Source::Sample))
                }
                ("time", ..) => {
                    (denoiser.expect_shape(port, &[1], "the sampler")).and(Ok(Source::Time))
                }
                (_, Some(output), _) => output.map(Source::Condition),
                (_, _, Some(output)) => output.map(Source::Timed),
                _ => feature(observer, &denoiser, port).map(Source::Feature),
            }
        };
        let sources = denoiser
            .inputs
            .iter()
            .map(&mut wire)
            .collect::<Result<_>>()?;

        Ok(Self {
            condition: condition.map(|graph| (graph, condition_features)),
            denoiser,
            sources,
            velocity,
            timed,
            sampler,
            channels: manifest.action.clone(),
            features_len: observer.features().len(),
        })
    }

    /// Values in a chunk, and so in the noise that it starts from.
    pub fn noise_len(&self) -> usize {
        self.denoiser.outputs[self.velocity].len()
    }

    /// The chunk for these features: one row per tick, in joint units and the manifest's order.
    pub fn plan(&mut self, features: &[f32], noise: Vec<f32>) -> Result<Vec<Vec<f64>>> {
        if features.len() != self.features_len || noise.len() != self.noise_len() {
            return Err(Error::Input(
                "the features or the noise are not this policy's".into(),
            ));
        }

        if let Some((graph, ranges)) = &mut self.condition {
            graph.run(|input| Feed::Floats(&features[ranges[input].clone()]))?;
        }
        let conditioned = |output| (self.condition.as_ref()).map(|(graph, _)| graph.output(output));

        let mut x = noise;
        for (step, time) in self.sampler.times.chunks(1).enumerate() {
            self.denoiser.run(|input| {
                Feed::Floats(match &self.sources[input] {
                    Source::Feature(range) => &features[range.clone()],
                    Source::Condition(output) => conditioned(*output).unwrap_or_default(),
                    Source::Timed(output) => &self.timed[step][*output],
                    Source::Time => time,
                    Source::Sample => &x,
                })
            })?;
            self.sampler
                .update(&mut x, self.denoiser.output(self.velocity));
        }
        self.sampler.finish(&mut x);

        let rows = x.chunks(self.channels.names.len());
        Ok(rows.map(|row| self.channels.denormalise(row)).collect())
    }
}
