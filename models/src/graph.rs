//! One ONNX graph. It reads its inputs where they lie and writes to buffers made at load.
//!
//! There are two sets of output buffers, used in turn, so that a run can read the outputs of the
//! run before it without a copy.

use ort::session::{HasSelectedOutputs, OutputSelector, RunOptions, Session, SessionInputValue};
use ort::value::{DynValue, Outlet, Tensor, TensorElementType, TensorRef, ValueType};

use crate::{Bundle, Error, Result, Runtime};

/// Graphs smaller than this lose more to waking threads than they gain.
const PARALLEL_FROM_BYTES: usize = 16 << 20;
const MAX_AUTOMATIC_THREADS: usize = 8;

/// The largest tensor that a graph may read or write, in elements.
pub(crate) const MAX_ELEMENTS: usize = 1 << 30;

/// An input or output. A first axis of -1 is dynamic.
#[derive(Clone, Debug)]
pub(crate) struct Port {
    pub name: String,
    pub shape: Vec<i64>,
    element: TensorElementType,
}

impl Port {
    /// Elements in the tensor, or in one row if its first axis is dynamic.
    pub fn len(&self) -> usize {
        (self.shape.iter()).fold(1, |all, side| {
            all.saturating_mul(side.unsigned_abs() as usize)
        })
    }

    pub fn grows(&self) -> bool {
        self.shape.first() == Some(&-1)
    }

    fn new(file: &str, outlet: &Outlet) -> Result<Self> {
        let refuse = |problem| Error::file(file, format!("`{}` {problem}", outlet.name()));
        let ValueType::Tensor { ty, shape, .. } = outlet.dtype() else {
            return Err(refuse("must be a tensor"));
        };
        let port = Self {
            name: outlet.name().into(),
            shape: shape.to_vec(),
            element: *ty,
        };

        if port.shape.iter().skip(1).any(|&side| side < 0) {
            Err(refuse("may be dynamic only in its first axis"))
        } else if !(1..=MAX_ELEMENTS).contains(&port.len()) {
            Err(refuse("must have from 1 to 2^30 elements"))
        } else {
            Ok(port)
        }
    }
}

/// The data for one input in one run.
pub(crate) enum Feed<'a> {
    Floats(&'a [f32]),
    Bytes(&'a [u8]),
    Integers(&'a [i64]),
    /// This graph's own output from its last run; zeros after `forget`.
    Carried(usize),
}

pub(crate) struct Graph {
    pub file: String,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    session: Session,
    buffers: [RunOptions<HasSelectedOutputs>; 2],
    turn: usize,
    /// Handles to the buffers that the last run wrote.
    latest: Vec<DynValue>,
    zeros: Vec<f32>,
}

impl Graph {
    /// With `threads` unset, small graphs get one thread and large ones the machine's cores.
    pub fn load(
        runtime: &Runtime,
        bundle: &Bundle,
        file: &str,
        threads: Option<usize>,
    ) -> Result<Self> {
        let model = bundle.read(file)?;
        let weights = (bundle.manifest.weights.get(file).into_iter().flatten())
            .map(|name| Ok((name.as_str(), bundle.read(name)?)))
            .collect::<Result<Vec<_>>>()?;

        let size = model.len() + weights.iter().map(|(_, bytes)| bytes.len()).sum::<usize>();
        let threads = threads.unwrap_or_else(|| match std::thread::available_parallelism() {
            Ok(cores) if size >= PARALLEL_FROM_BYTES => cores.get().min(MAX_AUTOMATIC_THREADS),
            _ => 1,
        });
        let session = (runtime.session(&model, weights, threads))
            .map_err(|error| Error::file(file, error))?;

        let ports = |outlets: &[Outlet]| -> Result<Vec<Port>> {
            outlets
                .iter()
                .map(|outlet| Port::new(file, outlet))
                .collect()
        };
        let (inputs, outputs) = (ports(session.inputs())?, ports(session.outputs())?);
        if let Some(port) = outputs
            .iter()
            .find(|port| port.element != TensorElementType::Float32 || port.grows())
        {
            let problem = format!("output `{}` must be float32 with a fixed shape", port.name);
            return Err(Error::file(file, problem));
        }

        let allocate = || -> Result<_> {
            let mut selector = OutputSelector::default();
            for port in &outputs {
                let buffer = Tensor::<f32>::new(session.allocator(), port.shape.as_slice())?;
                selector = selector.preallocate(&port.name, buffer);
            }
            Ok(RunOptions::new()?.with_outputs(selector))
        };

        Ok(Self {
            file: file.into(),
            buffers: [allocate()?, allocate()?],
            turn: 0,
            latest: Vec::with_capacity(outputs.len()),
            zeros: vec![0.0; outputs.iter().map(Port::len).max().unwrap_or(0)],
            inputs,
            outputs,
            session,
        })
    }

    pub fn find_output(&self, name: &str) -> Option<usize> {
        self.outputs.iter().position(|port| port.name == name)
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

    /// An output of the last run; zeros before the first run and after `forget`.
    pub fn output(&self, index: usize) -> &[f32] {
        latest_or_zeros(
            &self.latest,
            &self.zeros[..self.outputs[index].len()],
            index,
        )
    }

    pub fn forget(&mut self) {
        self.latest.clear();
    }

    /// Runs the graph on `feed(i)` for each input `i`.
    pub fn run<'a>(&mut self, feed: impl Fn(usize) -> Feed<'a>) -> Result<()> {
        let mut values: Vec<SessionInputValue<'_>> = Vec::with_capacity(self.inputs.len());
        for (index, port) in self.inputs.iter().enumerate() {
            let shape = port.shape.as_slice();
            values.push(match feed(index) {
                Feed::Bytes(data) => TensorRef::from_array_view((shape, data))?.into(),
                Feed::Integers(data) => TensorRef::from_array_view((shape, data))?.into(),
                Feed::Floats(data) if port.grows() => {
                    let mut shape = port.shape.clone();
                    shape[0] = (data.len() / port.len()) as i64;
                    TensorRef::from_array_view((shape, data))?.into()
                }
                Feed::Floats(data) => TensorRef::from_array_view((shape, data))?.into(),
                Feed::Carried(output) => {
                    let data = latest_or_zeros(&self.latest, &self.zeros[..port.len()], output);
                    TensorRef::from_array_view((shape, data))?.into()
                }
            });
        }

        let outputs =
            (self.session).run_with_options(values.as_slice(), &self.buffers[self.turn])?;
        drop(values);
        self.latest.clear();
        self.latest
            .extend(outputs.into_iter().map(|(_, value)| value));
        self.turn = 1 - self.turn;
        Ok(())
    }
}

fn latest_or_zeros<'a>(latest: &'a [DynValue], zeros: &'a [f32], index: usize) -> &'a [f32] {
    latest.get(index).map_or(zeros, |value| {
        let (_, data) = value.try_extract_tensor().expect("outputs are float32");
        data
    })
}
