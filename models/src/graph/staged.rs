//! Buffers in a back end's own memory, such as a GPU's.
//!
//! Every tensor keeps its address, as a CUDA graph needs. What is fed is copied in, what the host
//! reads is copied out, and carries and caches never leave the device.

// Device memory has no slices. Every copy is checked against its buffer's size.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use ort::memory::{AllocationDevice, Allocator, AllocatorType, MemoryInfo, MemoryType};
use ort::session::{HasSelectedOutputs, OutputSelector, RunOptions, Session, SessionInputValue};
use ort::value::{DynTensor, Tensor, TensorRefMut};

use super::{Feed, Kept, Layout, Port};
use crate::transfer::Transfer;
use crate::{Error, Result};

/// Bytes on the device, which a tensor in `Staged` owns.
#[derive(Clone, Copy)]
struct Region {
    address: usize,
    bytes: usize,
}

pub(super) struct Staged {
    transfer: Arc<dyn Transfer>,
    on_gpu: bool,
    inputs: Vec<DynTensor>,
    /// Owns the outputs.
    options: RunOptions<HasSelectedOutputs>,
    outputs: Vec<Region>,
    fetched: Vec<Vec<f32>>,
}

impl Region {
    fn of(tensor: &DynTensor) -> Self {
        let bytes = tensor.data_type().byte_size(tensor.shape().num_elements());
        Self {
            address: tensor.data_ptr().expose_provenance(),
            bytes: bytes.unwrap_or(0),
        }
    }

    fn floats(self, range: Range<usize>) -> Self {
        let [start, end] = [range.start, range.end].map(|index| index * size_of::<f32>());
        assert!(start <= end && end <= self.bytes, "a cache is full");
        Self {
            address: self.address + start,
            bytes: end - start,
        }
    }

    fn pointer(self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }
}

fn memory(on_gpu: bool) -> ort::Result<MemoryInfo<'static>> {
    let device = match on_gpu {
        true => AllocationDevice::CUDA,
        false => AllocationDevice::CPU,
    };
    MemoryInfo::new(device, 0, AllocatorType::Device, MemoryType::Default)
}

impl Staged {
    pub fn new(
        session: &Session,
        transfer: &Arc<dyn Transfer>,
        on_gpu: bool,
        inputs: &[Port],
        outputs: &[Port],
    ) -> Result<Self> {
        let allocator = Allocator::new(session, memory(on_gpu)?)?;
        let allocate = |port: &Port| DynTensor::new(&allocator, port.element, port.shape_after(1));

        let (mut selector, mut regions) = (OutputSelector::default(), Vec::new());
        for port in outputs {
            let tensor = allocate(port)?;
            regions.push(Region::of(&tensor));
            selector = selector.preallocate(&port.name, tensor);
        }

        let staged = Self {
            transfer: transfer.clone(),
            on_gpu,
            inputs: inputs.iter().map(allocate).collect::<ort::Result<_>>()?,
            options: RunOptions::new()?.with_outputs(selector),
            outputs: regions,
            fetched: outputs.iter().map(|port| vec![0.0; port.len()]).collect(),
        };

        // `settle` may run the graph before anything was fed.
        for (input, port) in inputs.iter().enumerate() {
            let zeros = vec![0_u8; Region::of(&staged.inputs[input]).bytes];
            staged.copying(|| staged.upload(input, port, &zeros))?;
        }
        Ok(staged)
    }

    pub fn reserve(&mut self, session: &Session, input: usize, values: usize) -> Result<()> {
        let allocator = Allocator::new(session, memory(self.on_gpu)?)?;
        self.inputs[input] = Tensor::<f32>::new(&allocator, [values])?.upcast();
        Ok(())
    }

    pub fn output(&self, index: usize) -> &[f32] {
        &self.fetched[index]
    }

    pub fn fetch(&self, input: usize, range: Range<usize>) -> Result<Vec<f32>> {
        let mut values = vec![0.0; range.len()];
        let region = Region::of(&self.inputs[input]).floats(range);
        // SAFETY: `values` is as long as the region, and is not read before the copy is finished.
        self.copying(|| unsafe {
            (self.transfer).copy(values.as_mut_ptr().cast(), region.pointer(), region.bytes)
        })?;
        Ok(values)
    }

    pub fn store(&self, input: usize, first: usize, values: &[f32]) -> Result<()> {
        let region = Region::of(&self.inputs[input]).floats(first..first + values.len());
        // SAFETY: the region is as long as `values`, which outlives the copy.
        self.copying(|| unsafe {
            (self.transfer).copy(region.pointer(), values.as_ptr().cast(), region.bytes)
        })
    }

    pub fn run<'a>(
        &mut self,
        session: &mut Session,
        graph: &Layout<'_>,
        zeros: &[f32],
        feed: impl Fn(usize) -> Feed<'a>,
    ) -> Result<()> {
        self.copying(|| {
            for (input, port) in graph.inputs.iter().enumerate() {
                let data = match graph.kept[input] {
                    None => feed(input),
                    Some(Kept::Carry { .. }) if graph.runs == 0 => {
                        Feed::Floats(&zeros[..port.len()])
                    }
                    Some(_) => continue,
                };
                match data {
                    Feed::Floats(data) => self.upload(input, port, data)?,
                    Feed::Bytes(data) => self.upload(input, port, data)?,
                    Feed::Integers(data) => self.upload(input, port, data)?,
                }
            }
            Ok(())
        })?;

        self.execute(session, graph.inputs, graph.runs)?;

        let mut fetched = std::mem::take(&mut self.fetched);
        let result = self.copying(|| self.collect(graph, &mut fetched));
        self.fetched = fetched;
        result
    }

    /// Runs the graph on what its inputs hold, with `rows` in each cache, and waits for it.
    pub fn execute(&mut self, session: &mut Session, ports: &[Port], rows: usize) -> Result<()> {
        let mut values: Vec<SessionInputValue<'_>> = Vec::with_capacity(ports.len());
        for (tensor, port) in self.inputs.iter().zip(ports) {
            if !port.grows() {
                values.push(tensor.view().into());
                continue;
            }
            let filled = Region::of(tensor).floats(0..rows * port.len());
            let (memory, shape) = (memory(self.on_gpu)?, port.shape_after(rows));
            // SAFETY: these rows lie within a tensor in that memory, which outlives the run.
            let view =
                unsafe { TensorRefMut::<f32>::from_raw(memory, filled.pointer().cast(), shape)? };
            values.push(view.into());
        }
        session.run_with_options(values.as_slice(), &self.options)?;
        Ok(())
    }

    /// Passes kept outputs on to their inputs, and brings the rest to the host.
    fn collect(&self, graph: &Layout<'_>, fetched: &mut [Vec<f32>]) -> Result<()> {
        for (input, kept) in graph.kept.iter().enumerate() {
            let (output, row) = match *kept {
                Some(Kept::Carry { output }) => (output, 0),
                Some(Kept::Cache { output, .. }) => (output, graph.runs),
                None => continue,
            };
            let (from, width) = (self.outputs[output], graph.outputs[output].len());
            let to = Region::of(&self.inputs[input]).floats(row * width..(row + 1) * width);
            // SAFETY: both regions hold `width` floats.
            unsafe { self.transfer.copy(to.pointer(), from.pointer(), to.bytes)? };
        }

        for (output, values) in fetched.iter_mut().enumerate() {
            let stays = (graph.kept.iter().flatten()).any(|kept| kept.output() == output);
            if graph.shared[output].get() || !stays {
                let from = self.outputs[output].floats(0..values.len());
                // SAFETY: the region is as long as `values`.
                unsafe {
                    (self.transfer).copy(values.as_mut_ptr().cast(), from.pointer(), from.bytes)?;
                }
            }
        }
        Ok(())
    }

    /// Call it within `copying`.
    fn upload<T>(&self, input: usize, port: &Port, data: &[T]) -> Result<()> {
        let to = Region::of(&self.inputs[input]);
        if size_of_val(data) != to.bytes {
            let (name, given) = (&port.name, size_of_val(data));
            let problem = format!("`{name}` takes {} bytes, not {given}", to.bytes);
            return Err(Error::Input(problem));
        }
        // SAFETY: the sizes are equal, and callers keep `data` until `copying` returns.
        unsafe { (self.transfer).copy(to.pointer(), data.as_ptr().cast(), to.bytes) }
    }

    /// Waits for the copies that `start` makes, also if it fails half-way.
    fn copying(&self, start: impl FnOnce() -> Result<()>) -> Result<()> {
        let started = start();
        started.and(self.transfer.finish())
    }
}
