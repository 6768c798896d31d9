//! The half of a policy that runs once a plan: from one tick's features to a chunk of actions.

use std::ops::Range;
use std::sync::Arc;

use crate::graph::{Feed, Graph, Port};
use crate::sampler::Sampler;
use crate::wiring::{Link, Seen, seen};
use crate::{Channels, Error, Manifest, Observer, Result, Timing};

/// What the observer hands to a plan.
#[derive(Clone, Debug)]
pub struct PlanInput {
    pub(crate) features: Vec<f32>,
    /// Empty unless the planner's graphs read images.
    pub(crate) images: Vec<Vec<u8>>,
    pub(crate) state: Vec<f32>,
}

impl PlanInput {
    /// For the same observation after another past.
    pub fn refresh(&mut self, observer: &Observer) {
        self.features = observer.features();
    }
}

/// A part of a `PlanInput`.
enum Given {
    Seen(Seen),
    Feature(Range<usize>),
}

enum Source {
    Given(Given),
    Condition(Link),
    /// An output of the time graph, computed at load.
    Timed(usize),
    Time,
    Sample,
}

pub struct Planner {
    condition: Option<Graph>,
    condition_sources: Vec<Given>,
    denoiser: Graph,
    sources: Vec<Source>,
    prediction: usize,
    /// The time graph's outputs, per sampler step.
    timed: Vec<Arc<[Vec<f32>]>>,
    sampler: Sampler,
    channels: Channels,
    timing: Timing,
    features_len: usize,
}

impl Given {
    fn new(
        manifest: &Manifest,
        observer: &mut Observer,
        graph: &Graph,
        port: &Port,
    ) -> Result<Self> {
        let Some(seen) = seen(manifest, graph, port)? else {
            return observer.expose(graph, port).map(Self::Feature);
        };
        if matches!(seen, Seen::Image(_)) {
            observer.expose_images();
        }
        Ok(Self::Seen(seen))
    }

    fn feed<'a>(&self, input: &'a PlanInput) -> Feed<'a> {
        match self {
            Self::Seen(Seen::Image(camera)) => Feed::Bytes(&input.images[*camera]),
            Self::Seen(Seen::State) => Feed::Floats(&input.state),
            Self::Feature(range) => Feed::Floats(&input.features[range.clone()]),
        }
    }
}

fn tabulate(graph: Option<&mut Graph>, sampler: &Sampler) -> Result<Vec<Arc<[Vec<f32>]>>> {
    let Some(graph) = graph else {
        return Ok(Vec::new());
    };
    if let Some(port) = graph.inputs.iter().find(|port| port.name != "time") {
        return Err(graph.unknown_input(port));
    }
    let at = |time: f32| {
        graph.run(|_| Feed::Floats(std::slice::from_ref(&time)))?;
        Ok(graph.copy_outputs())
    };
    sampler.steps.iter().map(|step| step.time).map(at).collect()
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
        let timed = tabulate(time.as_mut(), &sampler)?;

        let mut condition_sources = Vec::new();
        if let Some(graph) = &condition {
            for port in &graph.inputs {
                condition_sources.push(Given::new(manifest, observer, graph, port)?);
            }
        }

        let rows = i64::from(manifest.timing.past) + i64::from(manifest.timing.horizon);
        let chunk = [1, rows, manifest.action.names.len() as i64];
        let chunk_origin = "timing.horizon with action.names";
        let prediction = denoiser.expect_output(sampler.output, &chunk, chunk_origin)?;

        let wire = |port: &Port| {
            let gives = |graph: &Option<Graph>| graph.as_ref()?.find_output(&port.name);
            let fed_by = |graph: &Option<Graph>| Link::feeding(&[graph.as_ref()], &denoiser, port);

            match (port.name.as_str(), gives(&condition), gives(&time)) {
                ("x", ..) if sampler.draws > 0 => {
                    (denoiser.expect_shape(port, &chunk, chunk_origin)).and(Ok(Source::Sample))
                }
                ("time", ..) if sampler.draws > 0 => {
                    (denoiser.expect_shape(port, &[1], "the sampler")).and(Ok(Source::Time))
                }
                (_, Some(_), _) => fed_by(&condition).map(Source::Condition),
                (_, _, Some(output)) => fed_by(&time).and(Ok(Source::Timed(output))),
                _ => Given::new(manifest, observer, &denoiser, port).map(Source::Given),
            }
        };
        let sources = denoiser.inputs.iter().map(wire).collect::<Result<_>>()?;

        Ok(Self {
            condition,
            condition_sources,
            denoiser,
            sources,
            prediction,
            timed,
            sampler,
            channels: manifest.action.clone(),
            timing: manifest.timing,
            features_len: observer.features().len(),
        })
    }

    /// Call it on the thread that will plan, before an episode and while no tick runs.
    pub fn settle(&mut self) -> Result<()> {
        (self.condition.iter_mut().chain([&mut self.denoiser])).try_for_each(Graph::settle)
    }

    /// Changes to another sampler for the same denoiser.
    pub(crate) fn resample(&mut self, sampler: Sampler, mut time: Option<Graph>) -> Result<()> {
        if sampler.output != self.sampler.output {
            return Err(Error::Input(format!(
                "that sampler needs a denoiser that gives `{}`, and this one gives `{}`",
                sampler.output, self.sampler.output
            )));
        }
        self.timed = tabulate(time.as_mut(), &sampler)?;
        self.sampler = sampler;
        Ok(())
    }

    fn sample_len(&self) -> usize {
        self.denoiser.outputs[self.prediction].len()
    }

    /// Values of noise that one plan takes.
    pub fn noise_len(&self) -> usize {
        self.sampler.draws * self.sample_len()
    }

    /// The chunk as joint positions: one row per tick, in the manifest's order. Actions that are
    /// changes count from `origin`.
    pub fn plan(
        &mut self,
        input: &PlanInput,
        noise: &[f32],
        origin: &[f64],
    ) -> Result<Vec<Vec<f64>>> {
        let mut chunk = self.sample(input, noise)?;
        (self.channels).make_positions(&mut chunk, origin, self.timing.period());
        Ok(chunk)
    }

    /// The chunk as the model means it, with normalisation undone.
    pub fn sample(&mut self, input: &PlanInput, noise: &[f32]) -> Result<Vec<Vec<f64>>> {
        if input.features.len() != self.features_len || noise.len() != self.noise_len() {
            return Err(Error::Input(format!(
                "a plan takes {} features and {} values of noise, not {} and {}",
                self.features_len,
                self.noise_len(),
                input.features.len(),
                noise.len()
            )));
        }

        if let Some(graph) = &mut self.condition {
            graph.run(|index| self.condition_sources[index].feed(input))?;
        }

        let zeros = vec![0.0; self.sample_len()];
        let mut draws = noise.chunks(zeros.len());
        let mut x = draws.next().unwrap_or(&zeros).to_vec();
        for (index, step) in self.sampler.steps.iter().enumerate() {
            self.denoiser.run(|port| match &self.sources[port] {
                Source::Given(given) => given.feed(input),
                Source::Condition(link) => Feed::Floats(link.values(&[self.condition.as_ref()])),
                Source::Timed(output) => Feed::Floats(&self.timed[index][*output]),
                Source::Time => Feed::Floats(std::slice::from_ref(&step.time)),
                Source::Sample => Feed::Floats(&x),
            })?;
            let prediction = self.denoiser.output(self.prediction);
            step.update(&mut x, prediction, draws.next().unwrap_or(&zeros));
        }
        self.sampler.finish(&mut x);

        let rows = x.chunks(self.channels.names.len());
        let chunk = rows.skip(self.timing.past as usize);
        Ok(chunk.map(|row| self.channels.denormalise(row)).collect())
    }
}
