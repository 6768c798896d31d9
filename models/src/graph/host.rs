//! Buffers in the host's memory. A graph reads its inputs where they lie.
//!
//! There are two sets of output buffers, used in turn, so that a run can read the outputs of the
//! run before it without a copy.

use ort::session::{HasSelectedOutputs, OutputSelector, RunOptions, Session, SessionInputValue};
use ort::value::{DynValue, Tensor, TensorRef};

use super::{Feed, Kept, Layout, Port};
use crate::Result;

pub(super) struct Host {
    buffers: [RunOptions<HasSelectedOutputs>; 2],
    turn: usize,
    /// Handles to the buffers that the last run wrote.
    latest: Vec<DynValue>,
    /// By input: a cache's rows.
    caches: Vec<Vec<f32>>,
}

fn floats(value: &DynValue) -> &[f32] {
    let (_, data) = value.try_extract_tensor().expect("outputs are float32");
    data
}

impl Host {
    pub fn new(session: &Session, inputs: &[Port], outputs: &[Port]) -> Result<Self> {
        let allocate = || -> Result<_> {
            let mut selector = OutputSelector::default();
            for port in outputs {
                let buffer = Tensor::<f32>::new(session.allocator(), port.shape.as_slice())?;
                selector = selector.preallocate(&port.name, buffer);
            }
            Ok(RunOptions::new()?.with_outputs(selector))
        };

        Ok(Self {
            buffers: [allocate()?, allocate()?],
            turn: 0,
            latest: Vec::with_capacity(outputs.len()),
            caches: vec![Vec::new(); inputs.len()],
        })
    }

    pub fn reserve(&mut self, input: usize, values: usize) {
        self.caches[input].reserve_exact(values);
    }

    pub fn output(&self, index: usize) -> &[f32] {
        floats(&self.latest[index])
    }

    pub fn kept(&self, input: usize, kept: Kept) -> &[f32] {
        match kept {
            Kept::Carry { output } => self.output(output),
            Kept::Cache { .. } => &self.caches[input],
        }
    }

    /// Replaces what a kept input holds from its value `first` on. The graph must have run.
    pub fn store(&mut self, input: usize, kept: Kept, first: usize, values: &[f32]) -> Result<()> {
        match kept {
            Kept::Carry { output } => {
                let (_, held) = self.latest[output].try_extract_tensor_mut()?;
                held.copy_from_slice(values);
            }
            Kept::Cache { .. } => {
                self.caches[input].truncate(first);
                self.caches[input].extend_from_slice(values);
            }
        }
        Ok(())
    }

    pub fn run<'a>(
        &mut self,
        session: &mut Session,
        graph: &Layout<'_>,
        zeros: &[f32],
        feed: impl Fn(usize) -> Feed<'a>,
    ) -> Result<()> {
        if graph.runs == 0 {
            self.caches.iter_mut().for_each(Vec::clear);
        }

        let mut values: Vec<SessionInputValue<'_>> = Vec::with_capacity(graph.inputs.len());
        for (input, port) in graph.inputs.iter().enumerate() {
            let data = match graph.kept[input] {
                None => feed(input),
                Some(Kept::Carry { .. }) if graph.runs == 0 => Feed::Floats(&zeros[..port.len()]),
                Some(Kept::Carry { output }) => Feed::Floats(floats(&self.latest[output])),
                Some(Kept::Cache { .. }) => Feed::Floats(&self.caches[input]),
            };
            let shape = port.shape_after(graph.runs);
            values.push(match data {
                Feed::Floats(data) => TensorRef::from_array_view((shape, data))?.into(),
                Feed::Bytes(data) => TensorRef::from_array_view((shape, data))?.into(),
                Feed::Integers(data) => TensorRef::from_array_view((shape, data))?.into(),
            });
        }

        let outputs = session.run_with_options(values.as_slice(), &self.buffers[self.turn])?;
        drop(values);
        self.latest.clear();
        (self.latest).extend(outputs.into_iter().map(|(_, value)| value));
        self.turn = 1 - self.turn;

        for (cache, kept) in self.caches.iter_mut().zip(graph.kept) {
            if let Some(Kept::Cache { output, .. }) = *kept {
                cache.extend_from_slice(floats(&self.latest[output]));
            }
        }
        Ok(())
    }
}
