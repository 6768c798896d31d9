//! One ONNX graph, with its buffers and the state that it keeps from run to run.

mod host;
mod port;
mod staged;

use std::cell::Cell;
use std::sync::Arc;

use ort::session::Session;
use ort::value::{Outlet, TensorElementType};

pub(crate) use self::port::{Feed, Kept, MAX_ELEMENTS, Port};
use self::{host::Host, staged::Staged};
use crate::{Bundle, Error, Result, Runtime};

/// What the buffers must know of their graph.
struct Layout<'a> {
    inputs: &'a [Port],
    outputs: &'a [Port],
    kept: &'a [Option<Kept>],
    shared: &'a [Cell<bool>],
    /// Runs since the last `forget`.
    runs: usize,
}

enum Buffers {
    Host(Host),
    Staged(Staged),
}

pub(crate) struct Graph {
    pub file: String,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// By input.
    kept: Vec<Option<Kept>>,
    /// By output: something else than this graph reads it.
    shared: Vec<Cell<bool>>,
    runs: usize,
    zeros: Vec<f32>,
    /// Outputs of an earlier run, which stand in for the last one's.
    recalled: Option<Arc<[Vec<f32>]>>,
    buffers: Buffers,
    session: Session,
}

impl Graph {
    pub fn load(
        runtime: &Runtime,
        bundle: &Bundle,
        file: &str,
        threads: Option<usize>,
    ) -> Result<Self> {
        let session = runtime.session(bundle, file, threads)?;

        let ports = |outlets: &[Outlet]| -> Result<Vec<Port>> {
            (outlets.iter().map(|outlet| Port::new(file, outlet))).collect()
        };
        let (inputs, outputs) = (ports(session.inputs())?, ports(session.outputs())?);
        if let Some(port) = outputs
            .iter()
            .find(|port| port.element != TensorElementType::Float32 || port.grows())
        {
            let problem = format!("output `{}` must be float32 with a fixed shape", port.name);
            return Err(Error::file(file, problem));
        }

        let buffers = match &runtime.transfer {
            None => Buffers::Host(Host::new(&session, &inputs, &outputs)?),
            Some(transfer) => {
                let on_gpu = runtime.backend().is_gpu();
                Buffers::Staged(Staged::new(&session, transfer, on_gpu, &inputs, &outputs)?)
            }
        };

        Ok(Self {
            file: file.into(),
            kept: vec![None; inputs.len()],
            shared: vec![Cell::new(false); outputs.len()],
            runs: 0,
            zeros: vec![0.0; outputs.iter().map(Port::len).max().unwrap_or(0)],
            recalled: None,
            inputs,
            outputs,
            buffers,
            session,
        })
    }

    /// The place of an output that only `keep` will be given.
    pub fn own_output(&self, name: &str) -> Option<usize> {
        self.outputs.iter().position(|port| port.name == name)
    }

    /// The place of an output, which from now on can be read.
    pub fn find_output(&self, name: &str) -> Option<usize> {
        (self.own_output(name)).inspect(|output| self.shared[*output].set(true))
    }

    /// The output `name`, which the graph must have, in this shape.
    pub fn expect_output(&self, name: &str, shape: &[i64], origin: &str) -> Result<usize> {
        let output = (self.find_output(name))
            .ok_or_else(|| Error::file(&self.file, format!("has no output `{name}`")))?;
        self.expect_shape(&self.outputs[output], shape, origin)?;
        Ok(output)
    }

    /// Refuses `port` unless it is float32 of this shape. `origin` says where the shape comes from.
    pub fn expect_shape(&self, port: &Port, shape: &[i64], origin: &str) -> Result<()> {
        self.expect(port, TensorElementType::Float32, shape, origin)
    }

    pub fn expect(
        &self,
        port: &Port,
        element: TensorElementType,
        shape: &[i64],
        origin: &str,
    ) -> Result<()> {
        if port.element != element {
            let problem = format!("`{}` must be {element}, not {}", port.name, port.element);
            return Err(Error::file(&self.file, problem));
        }
        if port.shape == shape {
            return Ok(());
        }
        Err(Error::file(
            &self.file,
            format!(
                "`{}` has shape {:?}, but {origin} gives {shape:?}",
                port.name, port.shape
            ),
        ))
    }

    pub fn unknown_input(&self, port: &Port) -> Error {
        let problem = format!(
            "neither policy.toml nor an earlier graph gives `{}`",
            port.name
        );
        Error::file(&self.file, problem)
    }

    /// Has the graph feed this input itself. The shapes must have been checked.
    pub fn keep(&mut self, input: usize, kept: Kept) -> Result<()> {
        self.kept[input] = Some(kept);
        match (kept, &mut self.buffers) {
            (Kept::Carry { .. }, _) => {}
            (Kept::Cache { rows, .. }, Buffers::Host(host)) => {
                host.reserve(input, rows * self.inputs[input].len());
            }
            (Kept::Cache { rows, .. }, Buffers::Staged(staged)) => {
                staged.reserve(&self.session, input, rows * self.inputs[input].len())?;
            }
        }
        Ok(())
    }

    /// A copy of what a kept input holds, leaving out a cache's rows before `first_row`.
    pub fn kept_values(&self, input: usize, first_row: usize) -> Result<Vec<f32>> {
        let width = self.inputs[input].len();
        let kept = self.kept[input].expect("only kept inputs are asked for");
        let range = match kept {
            Kept::Carry { .. } if self.runs == 0 => return Ok(vec![0.0; width]),
            Kept::Carry { .. } => 0..width,
            Kept::Cache { .. } => first_row.min(self.runs) * width..self.runs * width,
        };
        match &self.buffers {
            Buffers::Host(host) => Ok(host.kept(input, kept)[range].to_vec()),
            Buffers::Staged(staged) => staged.fetch(input, range),
        }
    }

    /// About `count` of a carry's values, always the same ones. The graph must have run.
    pub fn sample_carry(&self, input: usize, count: usize) -> Result<Vec<f32>> {
        let (width, kept) = (
            self.inputs[input].len(),
            self.kept[input].expect("a carry is kept"),
        );
        match &self.buffers {
            // An odd stride does not keep to one column of a shape in powers of two.
            Buffers::Host(host) => Ok(host
                .kept(input, kept)
                .iter()
                .copied()
                .step_by((width / count) | 1)
                .collect()),
            // Each copy from a device costs a wait, so the values lie together.
            Buffers::Staged(staged) => {
                let first = width.saturating_sub(count) / 2;
                staged.fetch(input, first..width.min(first + count))
            }
        }
    }

    /// Sets a carry, or adds rows to a cache. Call `skip` once every kept input has its values.
    pub fn restore(&mut self, input: usize, values: &[f32]) -> Result<()> {
        let kept = self.kept[input].expect("only kept inputs are restored");
        let first = match kept {
            Kept::Carry { .. } => 0,
            Kept::Cache { .. } => self.runs * self.inputs[input].len(),
        };
        match &mut self.buffers {
            Buffers::Host(host) => host.store(input, kept, first, values),
            Buffers::Staged(staged) => staged.store(input, first, values),
        }
    }

    /// Counts runs whose results were restored.
    pub fn skip(&mut self, runs: usize) {
        self.runs += runs;
    }

    pub fn copy_outputs(&self) -> Arc<[Vec<f32>]> {
        let outputs = (0..self.outputs.len()).map(|index| self.output(index).to_vec());
        outputs.collect()
    }

    /// Until the next run, the graph has these outputs, from `copy_outputs`.
    pub fn recall(&mut self, outputs: Arc<[Vec<f32>]>) {
        self.recalled = Some(outputs);
    }

    /// An output of the last run; zeros before the first run and after `forget`.
    pub fn output(&self, index: usize) -> &[f32] {
        if let Some(outputs) = &self.recalled {
            return &outputs[index];
        }
        match &self.buffers {
            _ if self.runs == 0 => &self.zeros[..self.outputs[index].len()],
            Buffers::Host(host) => host.output(index),
            Buffers::Staged(staged) => staged.output(index),
        }
    }

    pub fn forget(&mut self) {
        self.runs = 0;
    }

    /// Runs the graph on `feed(i)` for each input `i` that is not kept.
    pub fn run<'a>(&mut self, feed: impl Fn(usize) -> Feed<'a>) -> Result<()> {
        self.recalled = None;
        let layout = Layout {
            inputs: &self.inputs,
            outputs: &self.outputs,
            kept: &self.kept,
            shared: &self.shared,
            runs: self.runs,
        };
        match &mut self.buffers {
            Buffers::Host(host) => host.run(&mut self.session, &layout, &self.zeros, feed)?,
            Buffers::Staged(staged) => staged.run(&mut self.session, &layout, &self.zeros, feed)?,
        }
        self.runs += 1;
        Ok(())
    }

    /// Does what the first run on the calling thread would, and changes no state. ONNX Runtime
    /// captures a CUDA graph for each thread, and no other may use the GPU meanwhile.
    pub fn settle(&mut self) -> Result<()> {
        match &mut self.buffers {
            Buffers::Host(_) => Ok(()),
            Buffers::Staged(staged) => staged.execute(&mut self.session, &self.inputs, 0),
        }
    }
}
