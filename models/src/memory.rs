//! A policy's memory: the `remember` graph, and the state that Rust keeps round it.

use crate::graph::{Feed, Graph, MAX_ELEMENTS};
use crate::manifest::MemoryKind;
use crate::{Error, Manifest, Result};

enum Source {
    Encoded(usize),
    Carry(usize),
    Cache(usize),
}

/// Every row that an output has given so far. Room for `max_steps` rows is reserved at load.
struct Cache {
    output: usize,
    rows: Vec<f32>,
}

pub(crate) struct Memory {
    pub graph: Graph,
    sources: Vec<Source>,
    caches: Vec<Cache>,
}

impl Memory {
    pub fn new(graph: Graph, encoder: &Graph, manifest: &Manifest) -> Result<Self> {
        for spec in &manifest.memory {
            if !graph.inputs.iter().any(|port| port.name == spec.input) {
                let problem = format!("{} has no input `{}`", graph.file, spec.input);
                return Err(Error::manifest("memory.input", problem));
            }
        }

        let mut caches = Vec::new();
        let mut sources = Vec::new();
        for port in &graph.inputs {
            let Some(spec) = manifest.memory.iter().find(|spec| spec.input == port.name) else {
                let output = (encoder.find_output(&port.name)).ok_or(graph.unknown_input(port))?;
                graph.expect_shape(port, &encoder.outputs[output].shape, &encoder.file)?;
                sources.push(Source::Encoded(output));
                continue;
            };

            let output = graph.find_output(&spec.output).ok_or_else(|| {
                let problem = format!("{} has no output `{}`", graph.file, spec.output);
                Error::manifest("memory.output", problem)
            })?;
            let mut shape = graph.outputs[output].shape.clone();

            match spec.kind {
                MemoryKind::Carry => sources.push(Source::Carry(output)),
                MemoryKind::Cache => {
                    if shape.first() == Some(&1) {
                        shape[0] = -1;
                    }
                    sources.push(Source::Cache(caches.len()));
                    caches.push(Cache::new(output, port.len(), manifest.timing.max_steps)?);
                }
            }
            graph.expect_shape(
                port,
                &shape,
                &format!("its memory output `{}`", spec.output),
            )?;
        }

        Ok(Self {
            graph,
            sources,
            caches,
        })
    }

    pub fn advance(&mut self, encoder: &Graph) -> Result<()> {
        self.graph.run(|input| match self.sources[input] {
            Source::Encoded(output) => Feed::Floats(encoder.output(output)),
            Source::Carry(output) => Feed::Carried(output),
            Source::Cache(cache) => Feed::Floats(&self.caches[cache].rows),
        })?;

        for cache in &mut self.caches {
            cache
                .rows
                .extend_from_slice(self.graph.output(cache.output));
        }
        Ok(())
    }

    pub fn reset(&mut self) {
        self.graph.forget();
        for cache in &mut self.caches {
            cache.rows.clear();
        }
    }

    /// Every carry, and every cache's rows from `since_step` on, in the order of the inputs.
    pub fn snapshot(&self, since_step: usize) -> Vec<f32> {
        let parts =
            (self.sources.iter().zip(&self.graph.inputs)).map(|(source, port)| match *source {
                Source::Encoded(_) => &[][..],
                Source::Carry(output) => self.graph.output(output),
                Source::Cache(cache) => {
                    let rows = &self.caches[cache].rows;
                    rows.get(since_step * port.len()..).unwrap_or_default()
                }
            });
        parts.collect::<Vec<_>>().concat()
    }
}

impl Cache {
    fn new(output: usize, row_len: usize, max_steps: u32) -> Result<Self> {
        let capacity = row_len * max_steps as usize;
        if capacity > MAX_ELEMENTS {
            let problem = format!("a cache of {max_steps} rows would pass 4 GiB; lower it");
            return Err(Error::manifest("timing.max_steps", problem));
        }

        Ok(Self {
            output,
            rows: Vec::with_capacity(capacity),
        })
    }
}
